"""Levels and terrain from the command line, with real processes."""

import json
import shutil
import signal
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image

import onstage
from harness import ROOT, get, latest, record, run, status, succeed
from onstage_learner.checkpoint.checkpoints import read_checkpoint

HURDLES = f"{ROOT / 'examples' / 'own_levels.py'}:Hurdles"
SMALL = ("actor.envs=8", "algo.batch_steps=256", "algo.minibatch_steps=256", "--actors", 1)


@pytest.mark.long
def test_the_level_buffer_survives_a_kill_and_a_spell_with_no_curriculum(start):
    words = ("curriculum.name=accel", "curriculum.visit_steps=64", "run.checkpoint_seconds=0.1")
    training = start("train", HURDLES, *words, "--actors", 2, "--run-dir", "run")
    training.until(lambda: latest("run", "curriculum/difficulty") and latest("run", "updates") > 9)
    training.finish(signal.SIGKILL)
    saved = read_checkpoint(Path("run"))
    best = saved.levels[saved.levels["score"].argmax()]
    assert len(saved.levels) > 16

    more = ("--steps", saved.progress.env_steps + 1, "--actors", 1, "--run-dir", "run")
    succeed("train", HURDLES, "curriculum.name=none", *more)
    start("learner", HURDLES, *words, "--seconds", 600, "--run-dir", "run").says("Learning on")
    now = status("run")
    assert now["curriculum"]["levels"] == len(saved.levels)
    assert [now["top_levels"][0][key] for key in ("score", "seed")] == [best["score"], best["seed"]]


def test_learnability_hears_how_episodes_went_and_saves_that():
    succeed("train", HURDLES, "curriculum.name=learnability", "--steps", 6000, "--run-dir", "run")
    outcomes = read_checkpoint(Path("run")).levels
    assert len(np.unique(outcomes["numbers"], axis=0)) > 500
    assert latest("run", "curriculum/uniform_success") < 0.2
    assert "visit" not in Path("run", "metrics.jsonl").read_text()


def test_a_stored_run_goes_on_from_its_outcomes():
    shutil.copytree(ROOT / "tests" / "samples" / "levels-2", "run")
    before = read_checkpoint(Path("run")).levels
    succeed("train", "toy_envs:Levelled", "--steps", 2100, "--run-dir", "run")
    after = read_checkpoint(Path("run")).levels
    assert before[-1] in after
    assert (after["success"] == (after["numbers"][:, 0] < 0.5)).all()


@pytest.mark.long
def test_terrain_goes_on_from_a_joystick_run_and_the_arena_from_that(start):
    succeed("train", "joystick", *SMALL, "--steps", 200, "--run-dir", "flat")
    words = ("algo.lr=1e-12", "--steps", 200, "--checkpoint", "flat", "--run-dir", "course")
    assert "starts afresh" in succeed("train", "terrain", *SMALL, *words).stderr
    flat, course = (read_checkpoint(Path(name)) for name in ("flat", "course"))
    assert course.policy.weights["body.0.weight"] == pytest.approx(
        flat.policy.weights["body.0.weight"]
    )
    assert course.policy.controller["task"] == "joystick"

    words = ("env.episode_length=30", "env.reach=4", "--checkpoint", "course", "--run-dir", "run")
    training = start("train", "terrain-accel", *SMALL, *words)
    training.until(lambda: latest("run", "curriculum/difficulty") and latest("run", "episodes"))
    assert latest("run", "actor_seconds/levels") > 0
    assert "\nonstage_leak_fraction 0.0\n" in get(record("run")["metrics"], "/metrics")
    assert training.finish(signal.SIGINT) == 0
    result = onstage.evaluate("run", episodes=2, video="arena.gif", env={"episode_length": 4})
    assert (result["leak_rate"], Image.open("arena.gif").n_frames) == (0, 2)


@pytest.mark.long
def test_eval_puts_a_joystick_run_on_the_course_and_gives_a_table_and_a_picture():
    walker = ROOT / "tests" / "samples" / "joystick-1"
    words = ("eval", walker, "env.id=terrain", "--picture", "map.png")
    result = json.loads(succeed(*words, "env.types=stairs_up", "--episodes", 10, "--json").stdout)
    table = result["success_table"]
    assert (table["stairs_up"][0], table["stairs_up"][9], table["rough"]) == (1, 0, [None] * 10)
    assert result["success_rate"] == pytest.approx(np.mean(table["stairs_up"]))
    assert Image.open(result["picture"]).size > (900, 700)
    said = succeed(*words, "env.types=waves", "env.difficulty=0.1", "--episodes", 1).stdout
    assert said.splitlines()[-2].split() == ["waves", "-", "100%", *"-" * 8]


def test_the_games_generated_levels_take_a_curriculum(start):
    words = ("actor.envs=8", "algo.batch_steps=512", "curriculum.visit_steps=128")
    training = start("train", "dash-accel", *words, "--run-dir", "run")
    training.until(lambda: latest("run", "algo/entropy") and latest("run", "episodes"))
    assert status("run")["top_levels"][0]["numbers"][0][0] == "density"


@pytest.mark.long
def test_the_ground_is_written_out_and_checked():
    succeed("terrain", "write", "arena.xml", "env.id=arena", "--tiles", 2)
    assert mujoco.MjModel.from_xml_path("arena.xml").hfield_size[0, :2].tolist() == [16.5, 10]
    said = succeed("terrain", "check", "env.backend=cpu", "env.robot=serial").stdout
    assert said.count(": ok") == 8
    for mine in map(Path, ("a.xml", "b.hfield")):
        mine.write_text("mine")
        assert run("terrain", "write", mine.with_suffix(".xml")).returncode == 2
        assert mine.read_text() == "mine"
    assert "env.terrain_seed" in run("terrain", "write", "c.xml", "--seed", 3).stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("terrain-accel env.episode_length=1000", "15.63 m in 1000 steps"),
        ("arena env.level=[0.5,0.5]", "a level has 8 numbers, not 2"),
        ("arena env.level=[0,0,2,0,0,0,0,0]", "slope must be from 0 to 1, not 2"),
        ("arena env.level=[0,0,nan,0,0,0,0,0]", "finite"),
        ("terrain env.types=stairs", "Did you mean 'stairs_up'?"),
        ("terrain env.id=arena curriculum.name=easy", "env.stagger"),
        ("dash curriculum.name=accel", "Use algo.name=ppo."),
        ("dash-accel run.lockstep=true", "can't go with run.lockstep"),
        ("dash-accel curriculum.replay=0", "nothing would train"),
        ("cartpole curriculum.name=uniform --actors 1", "offers no levels"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(words, said):
    done = run("train", *words.split(), "--run-dir", "run")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
