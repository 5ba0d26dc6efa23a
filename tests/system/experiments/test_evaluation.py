"""`run.eval_steps` and `run.stop_at_return`, in real runs."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import onstage
from evaluated_envs import QUICK, Careless
from harness import ROOT, get, latest, metrics, record, run, succeed
from onstage.config.sources import read_for_acting
from onstage_learner.checkpoint.checkpoints import Checkpoint, read_checkpoint

AIM, TROUBLED = "toy_envs:Aim", "evaluated_envs:Troubled"
RUINOUS = "algo.optimizer=adam", "algo.lr=10"  # Its updates stay finite, so they are not undone.
BEST = Path("run/checkpoints/best.safetensors")


def results(run_dir="run"):
    """Each evaluation's mean return, by the step that it belongs to."""
    rows = [row for row in metrics(run_dir) if "eval/return_mean" in row]
    return {row["eval/env_steps"]: row["eval/return_mean"] for row in rows}


def score_of(path, **options):
    return onstage.evaluate(path, **options)["return_mean"]


def assert_all_tell_the_same_end(done):
    last, saved = metrics(done.run_dir)[-1], read_checkpoint(done.run_dir)
    assert done.episode_return == last["episode_return"] == saved.episode_return is not None
    assert done.eval_return == last.get("eval/return_mean") == saved.score(by_evaluation=True)
    assert last["episodes"] == saved.episodes["episodes"]
    curve = EventAccumulator(str(done.run_dir / "tensorboard")).Reload().Scalars("episode_return")
    assert curve[-1].value == pytest.approx(done.episode_return)


def test_each_result_has_its_step_and_the_best_holds_the_weights_that_earned_it():
    words = "run.eval_steps=2000", "run.eval_episodes=7", "run.lockstep=true", "--steps", 9000
    said = succeed("train", AIM, *QUICK, *words).stderr
    scores = results()
    assert [steps // 2000 for steps in scores] == [1, 2, 3, 4, 4]  # The last is at the end.
    assert all(f"Evaluated at {steps:,} steps" in said for steps in scores)
    assert score_of("run", episodes=7) == scores[latest("run", "env_steps")]
    assert score_of(BEST, episodes=7) == max(scores.values()) == latest("run", "eval/best_return")
    assert Checkpoint.read(BEST).progress.env_steps == max(scores, key=scores.get)

    events = EventAccumulator("run/tensorboard").Reload()
    curve = {point.step: point.value for point in events.Scalars("eval/return_mean")}
    assert curve == pytest.approx(scores)
    for tag in events.Tags()["scalars"]:
        assert any(point.value for point in events.Scalars(tag)), tag


@pytest.mark.long
@pytest.mark.parametrize("lockstep", [False, True])
def test_a_short_run_ends_with_its_episodes_and_a_rerun_changes_no_score(lockstep):
    settings = {"lockstep": lockstep, "eval_steps": 10**6 if lockstep else None}
    done = onstage.train(AIM, run_dir="run", actors=1, steps=3000, run=settings)
    assert_all_tell_the_same_end(done)
    # An episode has 10 steps, and each env may be in the middle of one.
    envs = read_for_acting(Path("run/config.yaml")).actor.envs
    assert latest("run", "episodes") >= done.env_steps // 10 - envs
    assert onstage.train(AIM, run_dir="run") == done
    assert latest("run", "eval/count") == 0


@pytest.mark.long
def test_a_resume_makes_up_the_evaluation_that_ctrl_c_skipped(start):
    Path("trouble").write_text("wait")
    words = TROUBLED, *QUICK, "run.eval_steps=1e6", "--seeds", "0-0"
    train = start("train", *words, "--steps", 3000)
    train.until(Path("run/seed-0/policy.safetensors").exists)
    train.finish(signal.SIGINT)
    assert not results("run/seed-0")
    Path("trouble").unlink()

    steps = latest("run/seed-0", "env_steps")
    succeed("train", *words, "--seconds", 0.01)  # Its time is up, too.
    assert results("run/seed-0") == {steps: score_of("run/seed-0")}
    assert Checkpoint.read(Path("run/seed-0", *BEST.parts[1:])).evaluation["env_steps"] == steps


@pytest.mark.long
def test_another_number_of_episodes_scores_the_best_again_and_that_may_reach_the_goal():
    succeed("train", AIM, *QUICK, "run.eval_steps=3000", "run.lockstep=true", "--steps", 6000)
    before = Checkpoint.read(BEST)
    said = succeed("train", AIM, *QUICK, "run.eval_episodes=3", *RUINOUS, "--steps", 8000)
    assert f"best checkpoint, from {before.progress.env_steps:,} steps" in said.stderr
    assert latest("run", "eval/best_return") == score_of(BEST, episodes=3) != before.score(True)

    goal = score_of(BEST, episodes=4)
    assert score_of("run", episodes=4) < goal
    done = onstage.train(AIM, run_dir="run", run={"eval_episodes": 4, "stop_at_return": goal})
    assert (done.reached, done.eval_return, score_of("run", episodes=4)) == (True, goal, goal)
    assert onstage.train(AIM, run_dir="run") == done


@pytest.mark.long
def test_a_failed_last_evaluation_leaves_no_older_score_as_the_result():
    words = TROUBLED, *QUICK, "run.eval_steps=1e6"
    succeed("train", *words, "--steps", 1000)
    Path("trouble").write_text("raise")
    done = onstage.train(TROUBLED, run_dir="run", steps=3000)
    assert (done.eval_return, len(results())) == (None, 1)
    assert_all_tell_the_same_end(done)


@pytest.mark.long
def test_a_resumed_run_that_gets_worse_keeps_its_best():
    succeed("train", AIM, *QUICK, "run.lockstep=true", "--steps", 9000)
    trained = score_of(BEST)
    succeed("train", AIM, *QUICK, "run.eval_steps=1000", *RUINOUS, "--steps", 12_000)
    assert max(results().values()) < trained == score_of(BEST)
    succeed("train", AIM, *QUICK, "--steps", 14_000)
    assert max(results().values()) < trained == score_of(BEST) == latest("run", "eval/best_return")


def test_the_run_ends_at_a_score_and_saves_the_policy_that_earned_it():
    words = AIM, *QUICK, "algo.lr=1e-4", "run.eval_steps=1000", "run.steps=null"
    assert "Reached run.stop_at_return=8" in succeed("train", *words, "run.stop_at_return=8").stderr
    *earlier, last = results().values()
    assert max(earlier) < 8 <= last == score_of("run")
    np.testing.assert_equal(read_checkpoint(Path("run")).state, Checkpoint.read(BEST).state)

    saved = Path("run/policy.safetensors").read_bytes()
    assert "A higher run.stop_at_return" in succeed("train", *words).stderr
    assert "has reached its return" in run("train", *words, "algo.lr=0.1").stderr
    assert Path("run/policy.safetensors").read_bytes() == saved


@pytest.mark.long
def test_with_no_evaluations_it_ends_at_a_full_window_of_training_episodes():
    done = onstage.train(AIM, steps=10**7, algo={"batch_steps": 512}, run={"stop_at_return": 5})
    assert (done.reached, done.eval_return) == (True, None)
    assert read_checkpoint(done.run_dir).score(by_evaluation=False) >= 5
    assert score_of(done) > 5
    assert_all_tell_the_same_end(done)


@pytest.mark.long
@pytest.mark.parametrize("name", ["evaluated_envs:Careless", "only-here"])
def test_in_lockstep_evaluations_leave_the_weights_as_they_are(name):
    onstage.register_env("only-here", lambda: Careless())
    plain, evaluated = (
        onstage.train(name, steps=6000, algo={"batch_steps": 1024}, run={"lockstep": True} | more)
        for more in ({}, {"eval_steps": 1})
    )
    np.testing.assert_equal(*(read_checkpoint(each.run_dir).state for each in (plain, evaluated)))
    assert len(results(evaluated)) == latest(evaluated, "updates")
    assert evaluated.eval_return == score_of(evaluated)


@pytest.mark.long
def test_slow_and_failing_evaluations_neither_hold_up_the_run_nor_pile_up(start):
    trouble = Path("trouble")
    trouble.write_text("wait")
    train = start("train", TROUBLED, *QUICK, "run.eval_steps=500", "run.steps=null")
    train.until(lambda: latest("run", "eval/skipped") > 20)
    assert not results()
    passed = latest("run", "env_steps")
    trouble.unlink()
    train.until(lambda: len(results()) > 1)
    first, second, *_ = results()
    assert first < 1500 and second >= passed

    for how, cause in ("raise", "the gearbox is on fire"), ("crash", "Fatal Python error"):
        trouble.write_text(how)
        train.says(cause)
    trouble.unlink()
    count = len(results())
    train.until(lambda: len(results()) > count + 1)
    assert latest("run", "eval/failed") >= 2
    assert 'onstage_eval{figure="return_mean"}' in get(record("run")["metrics"], "/metrics")

    trouble.write_text("wait")
    assert train.finish(signal.SIGINT) == 0
    assert score_of(BEST) == max(results().values())


@pytest.mark.long
def test_a_hung_evaluation_is_given_up_and_the_run_ends_with_its_policy():
    Path("trouble").write_text("wait")
    words = "run.eval_steps=1e6", "actor.step_timeout=3", "--steps", 2000
    assert "hung for longer" in succeed("train", TROUBLED, *QUICK, *words).stderr
    assert (results(), latest("run", "eval/failed")) == ({}, 1)
    assert score_of(BEST) == score_of("run")


@pytest.mark.long
def test_a_learner_with_only_attached_actors_evaluates(start):
    learner = start("learner", AIM, "run.eval_steps=4000", "--steps", 9000, "--run-dir", "run")
    learner.says("Add an actor")
    start("actor", record("run")["listen"], f"env.id={AIM}")
    assert learner.finish() == 0
    assert score_of(BEST) == max(results().values())


@pytest.mark.long
def test_a_population_ends_when_a_member_has_the_score_and_that_policy_is_its_result():
    words = "run.eval_steps=1000", "run.stop_at_return=8", "run.steps=null", "--population", 2
    succeed("train", AIM, *QUICK, *words)
    earned = [score for i in (0, 1) for score in results(f"run/members/{i}").values() if score >= 8]
    assert score_of("run") == score_of("run/policy.safetensors") == max(earned)
    assert latest("run", "eval/best_return") == max(earned)


def test_a_stored_population_that_reached_its_score_gives_the_policy_that_earned_it():
    folder = shutil.copytree(ROOT / "tests" / "samples" / "evaluated-population-1", Path("run"))
    earned = read_checkpoint(folder).evaluation["return_mean"]
    # The other member had the higher return in training, and the lower evaluation.
    assert [score_of(folder), earned] == pytest.approx([-1238.38] * 2, abs=1)


@pytest.mark.long
def test_an_env_in_jax_is_evaluated():
    words = "run.eval_steps=4000", "run.lockstep=true", "--steps", 9000, "--run-dir", "run"
    succeed("train", "gymnax/CartPole-v1", *words)
    assert score_of(BEST) == max(results().values())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "rig"], "needs a simulator"),
        (["learner", "device"], "needs a simulator"),
        (["learner", "not_here:Env"], "plays on the learner's machine"),
    ],
)
def test_what_can_not_be_evaluated_is_refused(words, cause):
    done = run(*words, "run.eval_steps=1000")
    assert (done.returncode, cause in done.stderr, Path("runs").exists()) == (2, True, False)
