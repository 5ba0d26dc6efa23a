"""`onstage.train(..., callbacks=[...])`."""

import gc
import re
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import onstage
from harness import PATIENCE, ROOT, latest, left_behind, metrics, succeed, until
from onstage.api.callbacks import Dispatcher
from onstage_learner.checkpoint.checkpoints import Checkpoint, read_checkpoint
from onstage_learner.learner import Learner


def train(*callbacks, run_dir="run", **run):
    return onstage.train(
        "toy_envs:Aim",
        run_dir=run_dir,
        actors=1,
        algo={"batch_steps": 512},
        run={"steps": None, "eval_steps": 1000} | run,
        callbacks=callbacks,
    )


class Recorder(onstage.Callback):
    def __init__(self):
        self.rows, self.evaluations, self.checkpoints, self.threads = [], [], [], set()

    def on_metrics(self, event):
        self.threads.add(threading.current_thread())
        self.rows.append(event.metrics)

    def on_evaluation(self, event):
        self.threads.add(threading.current_thread())
        self.evaluations.append(event)

    def on_checkpoint(self, event):
        assert Checkpoint.read(event.path).progress.env_steps == event.env_steps
        self.checkpoints.append(event.env_steps)


class Stuck(Recorder):
    """Sleeps through many checkpoints, and then stops the run."""

    def on_metrics(self, event):
        super().on_metrics(event)
        if len(self.rows) == 1:
            until(lambda: len(list(Path("run/checkpoints").glob("update-*"))) > 5)
            until(lambda: latest("run", "eval/count") > 1)
            return np.False_
        return None


def test_a_slow_callback_holds_nothing_up_misses_nothing_and_can_stop_the_run():
    stuck = Stuck()
    done = train(stuck, checkpoint_seconds=0.05)
    assert stuck.rows == metrics("run")
    assert (
        stuck.checkpoints[-1] == done.env_steps == read_checkpoint(Path("run")).progress.env_steps
    )
    assert len(stuck.evaluations) == latest("run", "eval/count")
    assert stuck.evaluations[-1].return_mean == done.eval_return
    assert done.eval_return == onstage.evaluate(done)["return_mean"]
    best = [event for event in stuck.evaluations if event.is_best][-1]
    assert onstage.evaluate("run/checkpoints/best.safetensors") == best.metrics
    assert [thread.name for thread in stuck.threads] == ["onstage-callbacks"]


class Pruned(Exception):
    pass


class Pruning(onstage.Callback):
    def on_evaluation(self, event):
        raise Pruned


@pytest.mark.long
def test_an_exception_comes_out_after_a_save_and_runs_in_a_row_leave_nothing_behind():
    process = psutil.Process()

    def prune(folder):
        other = Recorder()
        with pytest.raises(Pruned):
            train(Pruning(), other, run_dir=folder)
        assert other.checkpoints == [latest(folder, "env_steps")]

    def held():
        gc.collect()
        learners = sum(type(each) is Learner for each in gc.get_objects())
        return threading.active_count(), process.num_fds(), len(process.children()), learners

    prune("first")
    before = held()
    for folder in ("second", "third"):
        prune(folder)
    until(lambda: all(np.less_equal(held(), before)), f"no more to be held than {before}")


def test_ctrl_c_does_not_wait_for_a_callback_that_hangs():
    released = threading.Event()

    class Hung(Recorder):
        def on_metrics(self, event):
            released.wait(PATIENCE)
            super().on_metrics(event)

    hung = Hung()
    dispatcher = Dispatcher([hung])
    with dispatcher.running(hurry=lambda: True):
        dispatcher.send(onstage.MetricsEvent(run_dir=Path(), member=None, env_steps=0, metrics={}))
    assert hung.rows == []
    released.set()


class Mistyped(onstage.Callback):
    def _on_step(self):
        return False


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (print, "subclass"),
        (Recorder, "instances"),
        (Mistyped(), "_on_step would never be called"),
        (Pruning(), "Set run.eval_steps"),
    ],
)
def test_what_would_never_be_called_is_refused(callback, cause):
    with pytest.raises(onstage.InputError, match=cause):
        train(callback, eval_steps=None)
    assert left_behind() == []


@pytest.mark.long
def test_the_optuna_example_prunes_trials():
    printed = succeed(ROOT / "examples" / "tune_with_optuna.py", program=[sys.executable]).stdout
    pruned, best = map(int, re.findall(r"\d+", printed)[:2])
    steps = [latest(folder, "env_steps") for folder in Path("runs").iterdir()]
    assert pruned >= 1 and best > 100 and min(steps) < 50_000
