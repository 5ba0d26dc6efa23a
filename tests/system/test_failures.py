"""Things die, hang and get interrupted, and the run survives or says why it can't."""

import contextlib
import signal
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

from harness import (
    ROOT,
    free_address,
    latest,
    learns_more,
    left_behind,
    record,
    run,
    status,
    succeed,
    until,
)
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_protos.rpc.addresses import Address

ENDLESS = ("run.steps=null", "--run-dir", "run")


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def children(command, named=""):
    found = psutil.Process(command.process.pid).children(recursive=True)
    return [child for child in found if running(child) and named in " ".join(child.cmdline())]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_saves_and_exits_and_frees_everything(number, start):
    train = start("train", "cartpole", *ENDLESS)
    train.until(lambda: latest("run", "updates"))
    family, began = children(train), time.monotonic()
    assert train.finish(number) == 0
    assert time.monotonic() - began < 5
    assert read_checkpoint(Path("run")).progress.updates == latest("run", "updates") > 0
    assert "Traceback" not in train.output
    assert not any(map(running, family))
    for port in ("listen", "metrics"):
        socket.create_server(Address.parse(record("run")[port])).close()


def test_ctrl_c_interrupts_a_long_update_and_a_stuck_env(start):
    words = ("env.kwargs={how: hang, once: hung}", "algo.epochs=1e9", "--actors", 2)
    train = start("train", "toy_envs:Failing", *words, *ENDLESS)
    train.until(lambda: latest("run", "episodes"))
    train.until(lambda: status("run")["policy_lag"] is not None)
    family, began = children(train), time.monotonic()
    assert train.finish(signal.SIGINT) == 0
    assert time.monotonic() - began < 5
    assert not any(map(running, family))


def test_no_child_outlives_a_killed_parent(start):
    train = start("train", "cartpole", "--actors", 2, *ENDLESS)
    train.until(lambda: latest("run", "updates"))
    family = children(train)
    assert len(family) == 4  # Reverb, the rank and two actors.
    family[-1].suspend()  # As good as hung in native code.
    train.finish(signal.SIGKILL)
    until(lambda: not any(map(running, family)), "the children to die")


@pytest.mark.parametrize("lockstep", [False, True])
def test_the_run_goes_on_when_reverb_or_an_actor_is_killed(lockstep, start):
    train = start("train", "cartpole", f"run.lockstep={lockstep}", "--actors", 1, *ENDLESS)
    train.until(lambda: latest("run", "updates"))
    for victim, message in (("reverb_main", "Reverb died"), ("onstage_actors", "Restarting actor")):
        children(train, victim)[0].kill()
        train.says(message)
        learns_more(train)
    assert train.finish(signal.SIGINT) == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        ("Pendulum-v1", "algo.name=sac", "algo.warm_up=500", "algo.replay_ratio=8"),
        (f"{ROOT}/examples/river_crossing.py:River", "algo.name=snippet-ppo"),
    ],
    ids=["sac", "snippet-ppo"],
)
def test_other_algorithms_outlive_reverb_too_and_heed_ctrl_c(words, start):
    train = start("train", *words, "--actors", 1, *ENDLESS)
    train.until(lambda: latest("run", "algo/lr"))
    children(train, "reverb_main")[0].kill()
    train.says("Reverb died")
    learns_more(train)
    family, began = children(train), time.monotonic()
    assert train.finish(signal.SIGINT) == 0
    assert time.monotonic() - began < 5
    assert read_checkpoint(Path("run")).progress.updates == latest("run", "updates")
    assert not any(map(running, family))


@pytest.mark.long
def test_a_frozen_actor_is_lost_and_trains_again_when_it_thaws(start):
    train = start("train", "cartpole", "--actors", 1, *ENDLESS)
    learns_more(train)
    (actor,) = children(train, "onstage_actors")
    actor.suspend()
    train.until(lambda: status("run")["actors"][0]["state"] == "lost")
    train.until(lambda: not status("run")["snippets_in_transit"])
    assert "No actor is connected" in status("run")["bottleneck"]
    actor.resume()
    learns_more(train)
    assert [row["state"] for row in status("run")["actors"]] == ["connected"]


@pytest.mark.long
def test_an_actor_waits_for_the_learner_and_follows_its_restart(start):
    address = free_address()
    actor = start("actor", address, ONSTAGE_TOKEN="s3cret")
    actor.says("Waiting for a learner")
    command = ("learner", "cartpole", "run.checkpoint_seconds=0.5", "--token", "s3cret", *ENDLESS)
    first = start(*command, "--listen", address)
    first.until(lambda: latest("run", "updates") > 10 and Path("run/policy.safetensors").exists())
    (worker,) = children(actor)
    first.finish(signal.SIGKILL)
    version = latest("run", "policy_version")

    began, second = (
        time.monotonic(),
        start(*command),
    )  # With no --listen it takes the port that it had.
    second.until(lambda: latest("run", "policy_version") > version + 10**8)
    learns_more(second)
    assert time.monotonic() - began < 25
    now = status("run")
    assert now["policy_version"] > version
    assert now["policy_lag"] <= 16
    assert children(actor) == [worker]

    for words, message in [
        ((), "needs a token"),
        (("--token", "s3cret", "env.episode_length=9"), "is 9, and the run's is None"),
    ]:
        done = run("actor", address, *words)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert message in done.stderr
    assert actor.finish(signal.SIGINT) == 0
    assert not running(worker)


def test_an_actor_imports_no_code_on_the_learners_word(start):
    Path("planted.py").write_text("open('imported', 'w').close()")
    learner = start("learner", "planted:make", *ENDLESS)
    learner.says("Add an actor")
    done = run("actor", record("run")["listen"])
    assert done.returncode == 2
    assert "Add env.id=planted:make" in done.stderr
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("how", "cause"), [("raise", "gearbox is on fire"), ("hang", "hung"), ("crash", "Aborted")]
)
@pytest.mark.long
def test_an_env_that_never_works_is_shown_once_and_stops_the_run(how, cause):
    words = (f"env.kwargs.how={how}", f"actor.step_timeout={1 if how == 'hang' else 60}")
    done = run("train", "toy_envs:Failing", *words, "--actors", 1, *ENDLESS)
    assert done.returncode == 1
    assert done.stderr.count("toy_envs.py") == 1, done.stderr
    assert done.stderr.count("Restarting actor") == 3
    assert done.stderr.splitlines()[-1].startswith("error: no actor can work")
    assert cause in done.stderr.splitlines()[-1]


@pytest.mark.long
def test_an_env_that_fails_once_or_gives_nan_does_not_stop_the_run():
    words = ("--steps", 30_000, "--actors", 1)
    done = succeed("train", "toy_envs:Failing", "env.kwargs.once=failed", *words)
    assert done.stderr.count("Restarting actor") == 1

    words += ("env.kwargs.odd_at=9", "actor.name=bench", "--run-dir", "run")
    assert "actor 'bench-0' diverged" in succeed("train", "toy_envs:Counter", *words).stderr
    assert latest("run", "diverged") == latest("run", "episodes") > 0
    assert latest("run", "skipped_updates") == latest("run", "dropped_snippets/bad_value") == 0
    assert read_checkpoint(Path("run")).state["policy.normalizer.mean"] < 9


def test_an_unsupported_space_exits_2_with_its_name():
    done = run("train", "toy_envs:with_text")
    assert done.returncode == 2
    assert "Text" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not left_behind()


def test_ctrl_c_in_python_saves_and_then_interrupts_the_caller(start):
    code = (
        "import onstage, signal\n"  # A shell's background jobs inherit an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "for _ in range(2): onstage.train('cartpole', run_dir='run', seconds=999)"
    )
    script = start("-c", code, program=[sys.executable])
    script.until(lambda: latest("run", "updates"))
    assert script.finish(signal.SIGINT) == -signal.SIGINT
    assert "KeyboardInterrupt" in script.output
    assert read_checkpoint(Path("run")).progress.updates > 0


@pytest.mark.long
def test_memory_stays_flat_while_snippets_and_weights_flow(start):
    words = ("toy_envs:Wide", "algo.epochs=1", "algo.hidden=[16]", "--actors", 1)
    train = start("train", *words, *ENDLESS)

    def memory_after(updates):
        train.until(lambda: latest("run", "updates") and status("run")["updates"] >= updates)
        family = [psutil.Process(train.process.pid), *children(train)]
        return [process.memory_info().rss for process in family]

    early = memory_after(30)
    updates = status("run")["updates"]
    late = memory_after(updates + 100)  # Some 400 MB of snippets later.
    assert max(b - a for a, b in zip(early, late, strict=True)) < 80e6
