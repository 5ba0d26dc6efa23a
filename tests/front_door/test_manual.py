"""The manual lists what there is, and what earlier releases stored still opens."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import all_settings
import onstage
import public_surface as surface
from harness import ROOT, latest, metrics, run, serving, succeed
from onstage.config.sources import resolve
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE
from onstage_learner.algorithms import ALGORITHMS, settings_class
from onstage_learner.monitoring.prometheus import METRICS


def page(name):
    return (ROOT / "docs" / name).read_text()


def code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.M | re.S)


@pytest.mark.long
def test_the_commands_of_the_first_run_work_as_written():
    if "MuJoCo can draw" not in run("doctor").stdout:
        pytest.skip("MuJoCo has no OpenGL here")
    text = page("quickstart.md")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for commands in code_blocks(text, "sh"):
        succeed("-e", "-c", commands, program=["sh"], PATH=path)
    assert latest("runs/cheetah", "env_steps") >= 1_200_000
    assert Path("cheetah.mp4").stat().st_size and Path("cheetah.onnx").stat().st_size

    (program,) = code_blocks(text, "python")
    assert float(succeed("-c", program, program=[sys.executable]).stdout) > 60


def test_the_page_of_all_settings_is_current():
    assert all_settings.as_markdown() == page("all-settings.md"), "run `make settings`"


def test_every_setting_has_a_description():
    assert re.findall(r"^\| (`.*?`) \|.*\|  \|$", page("all-settings.md"), flags=re.M) == []


def test_the_pages_on_legged_robots_list_observations_and_what_is_randomized():
    text = page("legged.md") + page("robots.md") + page("terrain.md")
    names = [*CATALOGUE, *resolve("joystick", {}).env.randomize]
    assert [name for name in names if not re.search(rf"[`.]{name}[`=.]", text)] == []


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_page_on_populations_lists_what_can_mutate(name):
    text = page("population.md")
    assert [key for key in settings_class(name).MUTABLE if f"`{key}`" not in text] == []


def test_nothing_that_programs_rely_on_has_gone_and_what_is_new_is_stored():
    stored, now = map(surface.promises, (surface.STORED.read_text(), surface.as_text()))
    assert sorted(stored - now) == []
    assert sorted(now - stored) == [], "if these are to be public, run tests/public_surface.py"


def test_the_commands_and_flags_are_those_listed():
    listed = {}
    usages = "".join(code_blocks(page("commands.md"), "text"))
    for usage in re.split(r"^onstage ", usages, flags=re.M)[1:]:
        name = re.match(r"[a-z]+( [a-z]+)?", usage)[0]
        listed[name] = listed.get(name, set()) | set(re.findall(r"--[a-z-]+", usage))
    listed["learner"] = listed["train"] - listed["learner"]
    assert {name: set(flags) for name, flags in surface.commands()} == listed


def test_the_python_names_are_those_listed():
    listed = re.findall(r"^::: onstage\.(\w+)", page("python.md"), flags=re.M)
    assert sorted(listed) == sorted(onstage.__all__)
    assert [getattr(onstage, name).__name__ for name in onstage.__all__] == onstage.__all__


def test_the_metrics_are_those_listed(tmp_path):
    rows = re.findall(r"^\| (`.*?`) \|(.*?)\|", page("metrics.md"), flags=re.M)
    keys, exported = ("".join(cells) for cells in zip(*rows, strict=True))
    with serving(tmp_path / "run") as learner:
        assert set(learner.status()) == set(re.findall(r"`(\w+)`", keys))
    names = {name.removesuffix("_total") for name in re.findall(r"`onstage_(\w+)", exported)}
    assert {key for key, *_ in METRICS} == names


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    targets = re.findall(r'(?:\]\(|src=")(?!http)([^)#"]+)', path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize(("sample", "action"), [("run-1", 0.07244), ("run-2", 0.03658)])
def test_a_run_of_each_format_is_evaluated_exported_and_resumed(sample, action):
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / sample, Path("run"))
    before = metrics(run_dir)[-1]
    assert onstage.load_policy(run_dir)([1.0, 0.0, 0.5]).item() == pytest.approx(action, abs=1e-5)
    onstage.export(run_dir, "policy.onnx")
    assert onstage.evaluate(run_dir, episodes=1)["length_mean"] == 200
    succeed("train", "Pendulum-v1", "--run-dir", run_dir, "--steps", before["env_steps"] + 1)
    assert latest(run_dir, "updates") == before["updates"] + 1
    assert 'optimizer: "adam"' in (run_dir / "config.yaml").read_text()


def test_a_sac_run_with_saved_replay_of_format_1_acts_and_is_resumed():
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / "sac-1", Path("run"))
    assert onstage.load_policy(run_dir)([1.0, 0.0, 0.5]).item() == pytest.approx(
        -0.981473, abs=1e-5
    )
    said = succeed("train", "Pendulum-v1", "--run-dir", run_dir, "--steps", 1000).stderr
    assert "Restored 512 steps of replay" in said
    assert latest(run_dir, "updates") == 2
