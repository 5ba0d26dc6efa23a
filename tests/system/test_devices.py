"""A device and a real learner: no step is lost or stored twice, whatever fails."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import onstage
from harness import (
    SPEC,
    HandActor,
    constant_policy,
    free_address,
    get,
    latest,
    make_plan,
    metrics,
    record,
    run,
    serving,
    status,
    succeed,
    unaccounted,
    until,
)
from onstage_actors.hardware.recordings import read_recordings
from onstage_envs.action_history import with_history
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.algorithms.off_policy.pool import mixed_rows
from onstage_protos.data import tensor_file
from onstage_protos.v1.learner_pb2 import Guidance, Orders
from toy_devices import Cart, diary

SMALL = "algo.hidden=[16]", "algo.replay_ratio=4", "algo.warm_up=64", "run.checkpoint_seconds=1"
SAC = "algo.name=sac", "algo.new_steps=64", *SMALL
CART = "device.driver=toy_devices:Cart", "device.stale_seconds=30", "device.kwargs.diary=diary"
SIMULATOR = "toy_devices:simulated_cart"


def saved():
    files = sorted(Path("run", "replay", "real").glob("*.safetensors"))
    parts = [tensor_file.read(file, {"replay": 2})[1] for file in files]
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts or [{}])[0]}


def steps_saved():
    """The cart observes how often it has been written to, which numbers its steps."""
    real = saved()
    return real["obs.policy"][:, 1:, 1][real["valid"]].astype(int).tolist() if real else []


def writes():
    return sum(what == "write" for what, _ in diary())


@pytest.mark.long
def test_a_learner_that_is_killed_and_away_for_60_s_gets_every_step_once(start):
    address = free_address()
    learn = "learner", "device", *SMALL, "--listen", address, "--run-dir", "run"
    learner = start(*learn, "run.checkpoint_seconds=3")
    actor = start("actor", address, *CART, "device.when_away=continue", "device.hz=50")
    actor.until(lambda: steps_saved() and latest("run", "real/steps") > len(steps_saved()))
    learner.finish(signal.SIGKILL)
    before = writes()
    time.sleep(60)
    during = writes()
    assert during - before > 0.8 * 60 * 50
    learner = start(*learn, "run.checkpoint_seconds=1")
    actor.until(lambda: len(steps_saved()) > during)
    assert steps_saved() == list(range(1, len(steps_saved()) + 1))
    assert "is stopped: the learner" not in actor.output
    assert {unaccounted(row) for row in metrics("run")} == {0}


def test_the_spool_outlasts_its_actor_and_what_is_sent_again_is_stored_once(start):
    address = free_address()
    saves_only_at_its_end = *SMALL[:3], "run.checkpoint_seconds=1000", "--run-dir", "run"
    learner = start("learner", "device", *saves_only_at_its_end, "--listen", address)
    actor = start("actor", address, *CART)
    actor.until(lambda: latest("run", "real/steps") > 200)
    learner.process.send_signal(signal.SIGSTOP)
    actor.until(lambda: actor.output.endswith("is stopped: the learner is away.\n"))
    assert diary()[-1] == ("stop", None)
    assert actor.finish(signal.SIGTERM) == 0
    made = json.loads(actor.output.splitlines()[-1])["steps"]
    learner.process.send_signal(signal.SIGCONT)
    actor = start("actor", address, *CART, "device.wait_for_person=true")
    actor.until(lambda: latest("run", "real/steps") >= made)
    assert learner.finish(signal.SIGTERM) == 0
    assert steps_saved() == list(range(1, made + 1))
    assert latest("run", "dropped_snippets/resent") > 0


def test_a_full_spool_stops_the_device_until_the_learner_has_saved_it(start):
    address = free_address()
    learn = "learner", "device", *SMALL[:3], "--listen", address, "--run-dir", "run"
    learner = start(*learn, "run.checkpoint_seconds=1000")
    actor = start("actor", address, *CART, "device.spool_mb=0.02", "device.when_away=continue")
    actor.says("is full, at device.spool_mb=0.02")
    learner.says("has no room left in its spool")
    assert diary()[-1] == ("stop", None)
    before = writes()
    learner.finish(signal.SIGKILL)
    start(*learn, "run.checkpoint_seconds=1")
    actor.until(lambda: len(steps_saved()) > before)
    assert steps_saved() == list(range(1, len(steps_saved()) + 1))


def test_train_mixes_a_device_its_takeovers_and_a_simulator_and_stops_it_when_killed(start):
    words = *CART, "device.kwargs.coach=[10,30]", "device.hold_weights=true", "device.action_high=4"
    train = start("train", SIMULATOR, *SAC, *words, "--actors", 1, "--run-dir", "run")
    train.until(lambda: latest("run", "real/episodes") > 4 and latest("run", "simulated/episodes"))
    train.until(lambda: len(steps_saved()) > 200 and latest("run", "algo/gradient_steps"))
    now, text = status("run"), get(record("run")["metrics"], "/metrics")
    assert (now["simulated"]["episode_return"], now["real"]["episode_length"]) == (10, 50)
    assert now["real_time"]["taken_over"] == 20
    assert 'onstage_devices{figure="jitter_p99"}' in text and 'onstage_real{figure="steps"}' in text
    assert "Device Cart: r" in succeed("status", record("run")["metrics"]).stdout

    assert now["table_size"]["demos"] == 1
    real = saved()
    assert real["action"][real["taken_over"]].ravel().tolist() == pytest.approx([-0.7] * 20)
    assert max(value for what, value in diary() if what == "write") == 4
    until(lambda: len(set(saved()["version"][saved()["valid"]][:-50])) > 2)
    versions = (real := saved())["version"][real["valid"]]
    versions = versions[: len(versions) // 50 * 50].reshape(-1, 50)
    assert (versions == versions[:, :1]).all()
    train.finish(signal.SIGKILL)
    until(lambda: diary()[-1] == ("stop", None))


@pytest.mark.long
def test_ppo_takes_its_share_of_each_batch_from_a_device_however_fast_the_simulator(start):
    ppo = "algo.snippet_length=8", "algo.batch_steps=256", "algo.minibatch_steps=256"
    words = *ppo, "algo.real_share=0.25", "actor.envs=4", *CART
    train = start("train", SIMULATOR, *words, "--actors", 1, "--run-dir", "run")
    train.until(lambda: latest("run", "real/steps") > 200)
    first = metrics("run")[-1]
    train.until(lambda: latest("run", "updates") > first["updates"] + 15)
    last = metrics("run")[-1]
    real, simulated = (last[key] - first[key] for key in ("real/steps", "simulated/steps"))
    assert 0.15 < real / (real + simulated) < 0.5
    assert train.finish(signal.SIGTSTP) == 0
    assert diary()[-1] == ("stop", None)


def test_each_batch_is_half_demonstrations_and_the_rest_is_split_by_the_real_share():
    settings = make_plan("algo.name=sac", "algo.real_share=0.25", "algo.batch_size=16").algo
    assert settings.shares({"transitions": 9, "real": 0, "demos": 0}) == {"transitions": 1}
    assert settings.shares({"transitions": 0, "real": 1, "demos": 1}) == {"real": 0.5, "demos": 0.5}
    shares = settings.shares({"transitions": 10**6, "real": 1, "demos": 1})
    assert shares == {"transitions": 0.375, "real": 0.125, "demos": 0.5}
    batches = mixed_rows([1000, 10, 3], list(shares.values()), 20, 16, torch.manual_seed(0)).numpy()
    counts = [np.histogram(batch, [0, 1000, 1010, 1013])[0].tolist() for batch in batches]
    assert counts == [[6, 2, 8]] * 20


def test_a_recording_with_no_policy_seeds_sac():
    device = {"stale_seconds": 30}
    onstage.run_device(Cart(coach=(0, 40)), record="shown", episodes=1, device=device)
    demos = read_recordings(sorted(Path("shown").glob("*s")), Orders(snippet_length=5), 100)
    assert demos["action"][demos["valid"]].ravel().tolist() == pytest.approx([-0.7] * 40 + [0] * 10)
    assert (demos["obs.policy"][:, 1:, 1] - demos["obs.policy"][:, :-1, 1])[demos["valid"]].all()
    succeed("train", SIMULATOR, *SAC, "algo.demos=shown", "--steps", 500, "--run-dir", "run")
    assert latest("run", "table_size/demos") == 2
    done = run("train", "Pendulum-v1", *SAC, "algo.demos=shown", "--steps", 500)
    assert (done.returncode, "algo.demos were not recorded with" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["run.lockstep=true"], "run.lockstep"),
        (["algo.name=snippet-ppo"], "takes no devices"),
        ([], "its env has"),
    ],
)
def test_a_run_that_cant_take_the_device_says_why_and_nothing_moves(words, reason):
    with serving(Path("run"), *words) as learner:
        HandActor(learner).join()
        with pytest.raises(onstage.InputError, match=reason):
            onstage.run_device(cart := Cart(), str(learner.address))
    assert {call[0] for call in cart.calls} == {"stop"}


def test_a_device_keeps_its_last_policy_when_a_new_one_is_unfit_and_stops_for_a_copied_one(start):
    with serving(Path("run"), what="device") as learner:
        spec = with_history(to_spec(Cart.observation_space, Cart.action_space), 1)
        steady = constant_policy(spec, [0.3])
        learner.weights.publish(steady)
        actor = start("actor", learner.address, *CART)
        actor.until(writes)
        learner.weights.publish(constant_policy(SPEC, [1.0]))
        actor.says("is not used: the policy takes")
        before = writes()
        actor.until(lambda: writes() > before + 10)
        learner.weights.publish(constant_policy(spec, [1.0]), Guidance(copies=1))
        assert (actor.finish(), "device.allow_swaps is off" in actor.output) == (2, True)
    assert diary()[-1] == ("stop", None)
    assert {round(value, 4) for what, value in diary() if what == "write"} == {3}


def test_a_device_that_allows_swaps_takes_a_copied_policy(start):
    spec = with_history(to_spec(Cart.observation_space, Cart.action_space), 1)
    own, copied = constant_policy(spec, [0.3]), constant_policy(spec, [-0.5])
    with serving(Path("run"), what="device") as learner:
        learner.weights.publish(own)
        actor = start("actor", learner.address, *CART, "device.allow_swaps=true")
        actor.until(writes)
        learner.weights.publish(copied, Guidance(copies=1))
        actor.until(lambda: ("write", pytest.approx(-5, abs=1e-3)) in diary())


def test_no_limit_is_among_the_orders():
    plan = make_plan("device.slew=12345", what="rig")
    assert "12345" in plan.config_text and "12345" not in str(plan.orders)


@pytest.mark.long
def test_the_rig_preset_trains_and_is_scored_on_the_rig_or_its_simulator():
    succeed("train", "rig", *SMALL, "env.episode_length=20", "--steps", 128, "--run-dir", "run")
    assert latest("run", "simulated/steps") == 0
    live, simulated = (
        onstage.evaluate("run", episodes=1),
        onstage.evaluate("run", device={"driver": None}),
    )
    assert live["length_mean"] == simulated["length_mean"] == 20
    assert "round_trip_median" in live.keys() - simulated.keys()
