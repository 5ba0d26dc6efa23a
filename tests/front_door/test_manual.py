"""The manual lists what there is, and what earlier releases stored still opens."""

import re
import shutil
from pathlib import Path

import pytest

import onstage
import public_surface as surface
from harness import ROOT, latest, metrics, serving, succeed
from onstage.config.sources import resolve
from onstage_envs.env import EnvSettings
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE
from onstage_learner.algorithms import ALGORITHMS, settings_class
from onstage_learner.monitoring.prometheus import METRICS

INTERFACE = (ROOT / "docs" / "interface.md").read_text()


def test_the_settings_page_is_current():
    assert resolve("Pendulum-v1", {}).to_yaml() in (ROOT / "docs" / "settings.md").read_text()


def test_the_pages_on_the_game_and_on_snippet_ppo_list_their_settings():
    config = resolve("dash", {})
    for page, settings in (("dash.md", config.env), ("snippet-ppo.md", config.algo)):
        text, shared = (ROOT / "docs" / page).read_text(), type(settings).__base__.model_fields
        keys = type(settings).model_fields.keys() - shared.keys()
        assert [key for key in keys if not re.search(rf"[`.]{key}[`=]", text)] == []


@pytest.mark.parametrize("preset", ["halfcheetah-sac", "pong-duel", "minatar-dqn", "minatar-pqn"])
def test_the_page_on_off_policy_learning_lists_its_settings(preset):
    text, keys = (ROOT / "docs" / "off-policy.md").read_text(), type(resolve(preset, {}).algo)
    assert [key for key in keys.model_fields if not re.search(rf"[`.]{key}[`=]", text)] == []


@pytest.mark.parametrize("task", ["joystick", "getup", "jump", "terrain", "arena"])
def test_the_pages_on_legged_robots_list_their_settings_and_observations(task):
    env = resolve(task, {}).env
    text = "".join(
        (ROOT / "docs" / page).read_text() for page in ("legged.md", "robots.md", "terrain.md")
    )
    keys = [*type(env).model_fields.keys() - EnvSettings.model_fields.keys(), *CATALOGUE]
    assert [key for key in (*keys, *env.randomize) if not re.search(rf"[`.]{key}[`=.]", text)] == []


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_page_on_populations_lists_what_can_mutate(name):
    text = (ROOT / "docs" / "population.md").read_text()
    assert [key for key in settings_class(name).MUTABLE if f"`{key}`" not in text] == []


def test_nothing_that_programs_rely_on_has_gone_and_what_is_new_is_stored():
    stored, now = map(surface.promises, (surface.STORED.read_text(), surface.as_text()))
    assert sorted(stored - now) == []
    assert sorted(now - stored) == [], "if these are to be public, run tests/public_surface.py"


def test_the_commands_and_flags_are_those_listed():
    listed = {}
    for usage in re.split(r"^onstage ", INTERFACE.split("```")[1], flags=re.M)[1:]:
        name = re.match(r"[a-z]+( [a-z]+)?", usage)[0]
        listed[name] = listed.get(name, set()) | set(re.findall(r"--[a-z-]+", usage))
    listed["learner"] = listed["train"] - listed["learner"]
    assert {name: set(flags) for name, flags in surface.commands()} == listed


def test_the_python_names_are_those_listed():
    table = INTERFACE.split("## Python")[1].split("##")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?`) \|", table, flags=re.M))
    assert sorted(re.findall(r"`(\w+)[^`]*`", first_cells)) == sorted(onstage.__all__)
    assert [getattr(onstage, name).__name__ for name in onstage.__all__] == onstage.__all__


def test_the_metrics_are_those_listed(tmp_path):
    rows = re.findall(r"^\| (`.*?`) \|(.*?)\|", INTERFACE.split("## Metrics")[1], flags=re.M)
    keys, exported = ("".join(cells) for cells in zip(*rows, strict=True))
    with serving(tmp_path / "run") as learner:
        assert set(learner.status()) == set(re.findall(r"`(\w+)`", keys))
    names = {name.removesuffix("_total") for name in re.findall(r"`onstage_(\w+)", exported)}
    assert {key for key, *_ in METRICS} == names


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!http)([^)#"]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("sample", "action"), [("run-1", 0.07244), ("run-2", 0.03658)])
def test_a_run_of_each_format_is_evaluated_exported_and_resumed(sample, action):
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / sample, Path("run"))
    before = metrics(run_dir)[-1]
    assert onstage.load_policy(run_dir)([1.0, 0.0, 0.5]).item() == pytest.approx(action, abs=1e-5)
    onstage.export(run_dir, "policy.onnx")
    assert onstage.evaluate(run_dir, episodes=1)["length_mean"] == 200
    succeed("train", "Pendulum-v1", "--run-dir", run_dir, "--steps", before["env_steps"] + 1)
    assert latest(run_dir, "updates") == before["updates"] + 1


def test_a_sac_run_with_saved_replay_of_format_1_acts_and_is_resumed():
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / "sac-1", Path("run"))
    assert onstage.load_policy(run_dir)([1.0, 0.0, 0.5]).item() == pytest.approx(
        -0.981473, abs=1e-5
    )
    said = succeed("train", "Pendulum-v1", "--run-dir", run_dir, "--steps", 1000).stderr
    assert "Restored 512 steps of replay" in said
    assert latest(run_dir, "updates") == 2
