"""A run that came from somebody else imports nothing until this user names it."""

import json
import re
import shutil
from pathlib import Path

import pytest

import onstage
from harness import ROOT, run, succeed
from onstage.api.mutations import export_config
from onstage.config.named_code import remember, require_named
from onstage.config.resuming import find_start
from onstage.config.sources import read_device, resolve
from onstage_learner.checkpoint.run_folder import RunFolder

THEIRS = """
import pathlib
import gymnasium

pathlib.Path("imported").touch()

def make():
    return gymnasium.make("Pendulum-v1")
"""
NOT_NAMED = "names code that you have not named"


def set_in(config, key, value):
    section, name = key.split(".")
    head, tail = config.read_text().split(f"{section}:\n", 1)
    tail = re.sub(rf"(?m)^  {name}: .*", f"  {name}: {json.dumps(value)}", tail, count=1)
    config.write_text(f"{head}{section}:\n{tail}")


@pytest.fixture
def theirs(pendulum_run):
    Path("theirs.py").write_text(THEIRS)
    shutil.copytree(pendulum_run, "run")
    return f"{Path('theirs.py').absolute()}:make"


def resume(what="Pendulum-v1", **overrides):
    return find_start(what, overrides, RunFolder(Path("run")))


@pytest.mark.parametrize(
    "key", ["env.mapper", "algo.name", "algo.model", "device.driver", "pbt.mutation"]
)
def test_no_setting_of_a_stored_run_has_code_imported(key, theirs):
    config = Path("run/config.yaml")
    set_in(config, key, {"algo.lr": theirs} if key == "pbt.mutation" else theirs)
    for use in (resume, lambda: resume(str(config)), lambda: resolve(str(config), {})):
        with pytest.raises(onstage.InputError, match=f"{NOT_NAMED}.*{key}="):
            use()
    if key.startswith("algo."):
        with pytest.raises(onstage.InputError, match=f"{NOT_NAMED}.*{key}="):
            onstage.load_model("run")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "source", ["run", "run/policy.safetensors", "run/checkpoints/best.safetensors"]
)
def test_evaluating_does_not_import_the_env(source, theirs):
    set_in(Path("run/config.yaml"), "env.id", theirs)
    Path("run/run.json").unlink()
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        onstage.evaluate(source)
    onstage.load_policy(source)
    assert onstage.evaluate(source, episodes=1, env={"id": "Pendulum-v1"})["length_mean"] == 200
    assert not Path("imported").exists()


def test_a_stored_driver_is_not_imported(theirs):
    config = Path("run/config.yaml")
    set_in(config, "device.driver", theirs)
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        onstage.evaluate("run", device={"port": "rig"})
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        read_device(config, {})
    assert not Path("imported").exists()


def test_a_populations_algorithm_is_not_imported_for_its_settings(theirs):
    shutil.copytree(ROOT / "tests" / "samples" / "population-1", "population")
    for config in Path("population").rglob("config.yaml"):
        set_in(config, "algo.name", theirs)
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        export_config("population", "best.yaml", {})
    assert not Path("imported").exists()


def test_code_is_named_once_with_the_words_that_the_error_gives(theirs):
    set_in(Path("run/config.yaml"), "env.id", theirs)
    refused = run("eval", "run", "--episodes", 1)
    assert (refused.returncode, Path("imported").exists()) == (2, False)
    succeed("eval", "run", refused.stderr.split()[-1], "--episodes", 1)
    assert onstage.evaluate("run", episodes=1)["length_mean"] == 200


def test_a_run_whose_env_has_moved_resumes_with_the_file_that_is_named(theirs):
    set_in(Path("run/config.yaml"), "env.id", "/elsewhere/theirs.py:make")
    assert resume("theirs.py:make").config.env.id == theirs


def test_naming_code_vouches_for_no_other_arguments_and_no_other_module_of_its_name(monkeypatch):
    mine = {"env": {"id": "a_module_of_mine:make", "kwargs": {"size": 1}}}
    for folder in ("mine", "theirs"):
        Path(folder).mkdir()
        Path(folder, "a_module_of_mine.py").touch()
    monkeypatch.chdir("mine")
    remember(mine)
    require_named(mine, {}, Path("config.yaml"))
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        require_named({"env": mine["env"] | {"kwargs": {"size": 2}}}, {}, Path("config.yaml"))
    monkeypatch.chdir("../theirs")
    with pytest.raises(onstage.InputError, match=NOT_NAMED):
        require_named(mine, {}, Path("config.yaml"))
