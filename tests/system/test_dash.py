"""The game from the command line, with real processes."""

import json
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import onstage
from dash_parts import THREE_SPIKES, new_segment_name
from harness import ROOT, Command, latest, record, run, serving, status, succeed, until
from onstage.config.sources import resolve
from onstage_learner.checkpoint.checkpoints import read_checkpoint


@pytest.fixture(scope="module")
def cleared(tmp_path_factory):
    """A run that has cleared a level whose file is gone. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("dash")
    level, run_dir = folder / "my level.txt", folder / "run"
    level.write_text(THREE_SPIKES)
    words = ["train", "dash", f"env.level={level}", "algo.imitation_weight=0.1"]
    command = Command([*words, "--run-dir", run_dir], folder / "out")
    try:
        command.until(
            lambda: latest(run_dir, "trials/cleared") and latest(run_dir, "algo/route") == 1
        )
    finally:
        assert command.finish(signal.SIGINT) == 0
    level.unlink()
    return run_dir


def segments(actor):
    return list(Path("/dev/shm").glob(f"onstage-dash-{actor.pid}-*"))


@pytest.mark.long
def test_it_clears_its_own_level_which_it_keeps_and_plays_another_if_given_one(cleared):
    result = json.loads(succeed("eval", cleared, "--json", "--video", "run.mp4").stdout)
    assert (result["success_rate"], result["progress_mean"]) == (1, 1)
    assert Path("run.mp4").stat().st_size > 5000
    assert onstage.evaluate(cleared, env={"level": "marathon"})["progress_mean"] < 0.2

    succeed("dash", "record", "policy.npz", "--policy", cleared)
    with np.load("policy.npz") as recording:
        assert (recording["source"], recording["level_done"][-1]) == ("policy", 1)


@pytest.mark.parametrize(("words", "kept"), [((), True), (("env.level=marathon",), False)])
def test_a_resume_keeps_the_frontier_unless_the_level_has_changed(words, kept, cleared):
    run_dir = shutil.copytree(cleared, Path("run"))
    before = read_checkpoint(run_dir)
    plan = {"what": "run/config.yaml", "env_defaults": resolve("dash", {}).env.defaults()}
    with serving(run_dir, *words, learning=True, **plan) as learner:
        assert until(lambda: learner.feed and learner.trainer).algorithm.frontier.furthest == kept
    # It learned nothing, so it has given up nothing.
    assert read_checkpoint(run_dir).to_bytes() == before.to_bytes()


def test_best_and_the_policy_that_cleared_survive_a_restart_that_ruins_the_weights(cleared, start):
    run_dir = shutil.copytree(cleared, Path("run"))
    before = read_checkpoint(run_dir)
    learner = start("learner", "dash", "--run-dir", run_dir, "algo.lr=10", "algo.route_steps=0")
    learner.says("Learning on")
    sizes = status(run_dir)["table_size"]
    assert sizes["best"] == len(before.tables["best"]) > 0 == sizes["alive"]
    start("actor", record(run_dir)["listen"])
    learner.until(lambda: latest(run_dir, "updates") > before.progress.updates + 1)
    learner.until(lambda: 0 < latest(run_dir, "trials/progress") < 1)
    assert learner.finish(signal.SIGINT) == 0
    assert onstage.evaluate(run_dir)["success_rate"] == 1


@pytest.mark.long
def test_the_published_recipe_clones_the_solver_and_goes_on_to_ppo(start):
    succeed("dash", "record", "demo.npz", "env.level=three-spikes", "env.action_repeat=1")
    words = ["env.level=three-spikes", "algo.demos=demo.npz", "algo.clone_updates=12"]
    training = start("train", "dash-classic", *words, "algo.kl_steps=1e9", "--run-dir", "run")
    training.until(lambda: latest("run", "algo/kl_weight"))
    assert training.finish(signal.SIGINT) == 0
    assert latest("run", "table_size/demos") == 12
    assert latest("run", "algo/kl_weight") == pytest.approx(0.3, abs=0.001)


@pytest.mark.long
def test_dagger_alone_clears(start):
    words = ["env.level=three-spikes", "algo.dagger=true", "algo.clone_updates=1e6"]
    training = start(
        "train", "dash", *words, "algo.new_windows=16", "--actors", 1, "--run-dir", "run"
    )
    training.says("Cleared")
    assert training.finish(signal.SIGINT) == 0
    assert latest("run", "algo/clone_loss") > 0 == latest("run", "algo/value_loss")


@pytest.mark.long
def test_started_attached_and_simulated_games_feed_one_run_and_leave_nothing_behind(start):
    name, level = new_segment_name(), "env.level=three-spikes"
    game = start("dash", "play", level, "--name", name)
    training = start("train", "dash-live", level, "actor.envs=2", "--run-dir", "run")
    training.until(lambda: latest("run", "real_time/ticks") and latest("run", "env_steps"))
    game.says("Publishing on")
    address = record("run")["listen"]
    attached = start("actor", address, f"env.attach={name}", "actor.name=attached")
    start("actor", address, "env.backend=cpu")
    succeed("dash", "record", "live.npz", "--live", name, "--episodes", 1)
    with np.load("live.npz") as recording:
        assert recording["is_dead"][-1] or recording["level_done"][-1]

    def playing():
        return sorted((a["backend"], a["envs"]) for a in status("run")["actors"] if a["episodes"])

    training.until(lambda: playing() == [("cpu", 2), ("live", 1), ("live", 2)])
    assert game.finish(signal.SIGINT) == 0
    assert not Path("/dev/shm", name[1:]).exists()
    attached.says(f"{name} has gone")
    training.says("A device of actor 'attached-0' died")

    family = psutil.Process(training.process.pid).children(recursive=True)
    (actor,) = [child for child in family if segments(child)]
    assert len(segments(actor)) == 2
    actor.children()[0].suspend()
    training.finish(signal.SIGKILL)
    until(lambda: not segments(actor), "the segments to go")
    until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), "children")


ON_A_MAC = [sys.executable, ROOT / "tests" / "like_macos.py"]


@pytest.mark.long
def test_a_mac_feeds_a_learner_and_plays_and_records_a_game_of_60_frames_a_second(cleared, start):
    name, level = new_segment_name(), "env.level=three-spikes"
    play = ["dash", "play", level, "env.frame_rate=60", "env.jitter=0.25", "--name", name]
    killed = start(*play, program=ON_A_MAC)
    killed.says("Publishing on")
    killed.finish(signal.SIGKILL)
    game = start(*play, program=ON_A_MAC)
    game.says("Publishing on")

    words = [f"env.attach={name}", "env.attached_length=1755"]
    learner = start("learner", "dash-live", *words, "--listen", "127.0.0.1:0", "--run-dir", "run")
    learner.says("Add an actor")
    actor = start("actor", record("run")["listen"], program=ON_A_MAC)
    recorder = start("dash", "record", "me.npz", "--live", name, "--episodes", 1, program=ON_A_MAC)
    learner.until(lambda: latest("run", "episodes") and latest("run", "real_time/ticks"))
    assert (recorder.finish(), actor.finish(signal.SIGINT)) == (0, 0)
    assert learner.finish(signal.SIGINT) == 0

    scoring = start("eval", cleared, f"env.attach={name}", "--episodes", 1, program=ON_A_MAC)
    scoring.says("success")
    assert (scoring.finish(), game.finish(signal.SIGINT)) == (0, 0)


def test_solve_tells_a_passable_level_from_one_that_is_not():
    assert "3 presses" in succeed("dash", "solve", "env.level=three-spikes").stdout
    Path("pit.txt").write_text("".join(f"1,8,2,{x},3,15;" for x in range(300, 600, 30)))
    done = run("dash", "solve", "env.level=pit.txt")
    assert (done.returncode, "no way past x = 3" in done.stderr) == (1, True)
