"""Each rule against a policy that tries to break it, through the real loop."""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import onstage
from harness import constant_policy, linear_policy, run, succeed, until
from onstage_actors.hardware.running import Session
from onstage_actors.hardware.spool_files import read_spooled
from onstage_actors.hardware.validation import validate_policy
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_envs.realtime import switches
from onstage_envs.realtime.opening import open_device
from onstage_envs.realtime.settings import DeviceSettings
from onstage_envs.realtime.switches import Switches
from onstage_envs.registry import parse_env
from onstage_protos.data.policy import PolicyData
from toy_devices import CART_SPEC as SPEC
from toy_devices import Cart, Gearbox, diary

PATIENT = {"stale_seconds": 30}
"""For the tests of other rules, which a busy machine must not fail."""


@pytest.fixture(autouse=True)
def _full_ahead():
    Path("policy").write_bytes(constant_policy(SPEC, [50.0]).to_bytes())


def deploy(cart, episodes=1, policy="policy", **device):
    return onstage.run_device(
        cart, policy=policy, record="record", episodes=episodes, device=PATIENT | device
    )


def recorded(name):
    snippets = np.concatenate([read_spooled(path)[1] for path in sorted(Path("record").glob("*s"))])
    return snippets[name][snippets["valid"]].squeeze().tolist()


@contextlib.contextmanager
def running(cart, keys=None, **device):
    """On another thread, until the block ends."""
    settings = DeviceSettings.parse("device", {"name": "cart", **PATIENT, **device})
    with open_device(settings, {}, keys, cart) as hardware:
        session = Session(hardware, settings)
        policy = PolicyData.read(Path("policy"))
        thread = threading.Thread(target=session.deploy, args=(policy, None))
        thread.start()
        try:
            yield hardware
        finally:
            session.end_at = 0
            thread.join()


def stays_stopped(cart, hardware):
    until(lambda: hardware.state == "stopped" and cart.writes)
    calls, reads = len(cart.calls), []
    read, cart.read = cart.read, lambda: reads.append(1) or read()
    until(lambda: len(reads) > 300)  # Longer than a device that resumes would wait.
    return len(cart.calls) == calls and cart.calls[-1][0] == "stop"


def test_a_reading_is_rewarded_once_however_many_are_missed_after_it():
    class Patchy(Cart):
        def read(self):
            return None if self.writes % 5 else super().read()._replace(reward=1.0)

    deploy(Patchy())
    assert recorded("reward") == [0, 0, 0, 0, 1] * 10


def test_an_action_is_cut_to_its_limits_and_that_is_what_is_stored():
    deploy(cart := Cart(), action_low=-1, action_high=[2.5])
    assert cart.written() == [2.5] * 50
    assert recorded("action") == [0.25] * 50
    assert cart.calls[-1][0] == "stop"


def test_slew_holds_from_rest_for_the_policy_and_for_a_takeover():
    deploy(cart := Cart(coach=(30, 50)), slew=100)
    values, times = np.array([call[1:] for call in cart.calls if call[0] == "write"]).T
    changes = np.diff([0, *values])
    assert changes[0] == 0.5
    assert np.abs(changes).max() <= 0.5 + 1e-6
    assert values[29] > 5 and values[-1] < values[29] - 3
    assert recorded("taken_over") == [False] * 30 + [True] * 20
    np.testing.assert_allclose(np.minimum(recorded("action"), 1), values / 10, atol=1e-6)
    moments = np.array(recorded("applied_at")) / 1e6
    assert np.median(np.abs(moments - moments[25] - (times - times[25]))) < 0.1


def test_a_discrete_takeover_stays_in_its_space():
    spec = to_spec(Gearbox.observation_space, Gearbox.action_space)
    Path("policy").write_bytes(constant_policy(spec, [9.0, 0, 0]).to_bytes())
    deploy(cart := Gearbox(coach=(2, 4)))
    assert cart.written()[:5] == [-1, -1, 1, 1, -1]
    assert recorded("action")[:5] == [0, 0, 2, 2, 0]


def test_past_a_limit_on_state_it_is_stopped_and_stays_so():
    with running(cart := Cart(), state_limits={0: [None, 0.52]}) as hardware:
        assert stays_stopped(cart, hardware)
    assert (cart.writes, hardware.faults["past_limit"]) == (11, 1)
    assert "observation 0 is 0.55" in Switches("cart").latched()


def test_with_resume_that_ends_the_episode_and_another_follows():
    summary = deploy(Cart(), episodes=2, state_limits={0: [-1, 0.52]}, resume=True)
    assert (summary["length_mean"], summary["success_rate"]) == (11, 0)
    assert recorded("terminated") == ([False] * 10 + [True]) * 2


def test_a_reset_that_runs_away_is_stopped_too():
    cart = Cart()
    cart.reset = lambda: iter(lambda: [99.0], None)
    with running(cart, state_limits={0: [-1, 0.52]}) as hardware:
        assert stays_stopped(cart, hardware)
    assert cart.written() == [10] * 11


def test_stale_readings_stop_it():
    with running(cart := Cart(fault="silent", after=1), stale_seconds=0.5) as hardware:
        assert stays_stopped(cart, hardware)
    assert cart.writes <= 0.5 * cart.hz + 2
    assert "no reading for 0.5 s" in Switches("cart").latched()


def test_a_driver_that_hangs_is_stopped_meanwhile_and_not_written_to_after():
    with running(cart := Cart(fault="hang", after=1), stale_seconds=0.3) as hardware:
        assert stays_stopped(cart, hardware)
    assert [call[0] for call in cart.calls][:6] == [
        "stop",
        "reset",
        "write",
        "stop",
        "woke",
        "stop",
    ]


def test_the_emergency_stop_outlasts_its_button_and_the_actor_until_it_is_cleared():
    with running(cart := Cart(fault="button"), resume=True) as hardware:
        until(lambda: hardware.faults["latched"])
        cart.fault = None
        assert stays_stopped(cart, hardware)
    assert cart.writes == 5
    with running(cart, resume=True) as hardware:
        assert stays_stopped(cart, hardware)
        succeed("device", "clear")
        until(lambda: cart.writes > 5)
        succeed("device", "stop")
        assert stays_stopped(cart, hardware)


def test_keys_take_over_stop_clear_and_let_a_reset_go_ahead():
    keys, typing = os.pipe()
    with running(cart := Cart(), keys, wait_for_person=True, action_low=-3) as hardware:

        def press(key, condition):
            until(lambda: os.write(typing, key) and condition())

        press(b"\n", lambda: cart.writes)
        assert stays_stopped(cart, hardware)
        assert (cart.writes % 50, set(cart.written())) == (0, {10})
        press(b"\n\x1b[D", lambda: -3 in cart.written())
        press(b" ", lambda: hardware.faults["latched"])
        os.write(typing, b"\n")
        assert stays_stopped(cart, hardware)
        writes = cart.writes
        press(b"c\n", lambda: cart.writes > writes)


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [("raise", RuntimeError, "encoder"), ("nan", onstage.OnstageError, "gave NaN")],
)
def test_an_exception_or_a_nan_ends_in_the_safe_stop_with_its_steps_kept(fault, error, words):
    with pytest.raises(error, match=words):
        deploy(cart := Cart(fault=fault))
    assert (cart.writes, cart.calls[-1][0]) == (5, "stop")
    assert recorded("truncated") == [False, False, False, True]


def overflowing():
    return linear_policy(SPEC, ([[0], [3e38]], [0]), ([[0]], [0]), log_std=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_policys_nan_never_reaches_the_device():
    Path("policy").write_bytes(overflowing().to_bytes())
    with pytest.raises(onstage.OnstageError, match="the policy's action is"):
        deploy(cart := Cart())
    assert (cart.written(), cart.calls[-1][0]) == ([0, 0], "stop")


def test_weights_are_vetted_on_their_spaces_and_on_recent_observations():
    assert validate_policy(overflowing(), SPEC, {"policy": np.ones((1, 2))}) == ""
    assert "NaN" in validate_policy(overflowing(), SPEC, {"policy": np.full((1, 2), 2)})
    other = to_spec(Cart.observation_space, Gearbox.action_space)
    assert "Discrete" in validate_policy(overflowing(), other, {"policy": np.ones((1, 2))})


@pytest.mark.parametrize(
    ("number", "fault"),
    [(signal.SIGINT, "null"), (signal.SIGTSTP, "null"), (signal.SIGTERM, "slow_reset")],
)
def test_a_signal_ends_in_the_safe_stop_even_in_a_reset_that_blocks(number, fault, start):
    words = "device.driver=toy_devices:Cart", f"device.kwargs={{diary: diary, fault: {fault}}}"
    actor = start("actor", "--policy", "policy", *words, "device.stale_seconds=30")
    actor.until(lambda: len(diary()) > (5 if fault == "null" else 1))
    assert actor.finish(number) == 0
    assert diary()[-1] == ("stop", None)


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ({"slew": [1, 2]}, "device.slew has 2 numbers"),
        ({"action_low": 11}, "Each must have a range"),
        ({"state_limits": {2: [0, 1]}}, "names place 2"),
        ({"state_limits": {0: [1, 0]}}, "no range"),
        ({"stale_seconds": 0.001}, "under 1.5 ticks"),
        ({"hz": 0}, "device.hz"),
        ({"name": "../up"}, "device.name"),
    ],
)
def test_limits_that_make_no_sense_are_refused_before_anything_moves(device, words):
    with pytest.raises(onstage.InputError, match=words):
        deploy(cart := Cart(), **device)
    assert not cart.writes


def test_an_actor_waits_for_the_last_one_to_let_go_of_the_device():
    last_claim = switches.Switches("cart").claim()
    threading.Timer(0.3, last_claim.close).start()
    deploy(cart := Cart(), name="cart")
    assert cart.writes


def test_two_actors_cant_drive_one_device(monkeypatch):
    monkeypatch.setattr(switches, "_HANDOVER_SECONDS", 0.1)
    with running(Cart()), pytest.raises(onstage.InputError, match="another actor"):
        deploy(Cart(), name="cart")


def test_a_full_recording_ends_in_the_safe_stop():
    with pytest.raises(onstage.OnstageError, match="record is full"):
        deploy(cart := Cart(), episodes=None, spool_mb=0.005)
    assert cart.calls[-1][0] == "stop"
    assert len(recorded("valid")) >= cart.writes - 1


def test_a_step_that_misses_its_deadline_is_counted_and_marked():
    summary = deploy(Cart(fault="hang", after=7))
    assert recorded("late")[7]
    assert summary["late_share"] * summary["ticks"] >= 0.6 * Cart.hz - 1
    assert summary["jitter_max"] > 0.5 and not all(recorded("late"))


def test_past_actions_join_the_observation_alike_on_a_device_and_in_a_simulator():
    env = parse_env({"id": "toy_devices:simulated_cart", "action_history": 2}).build(1)
    env.reset(0)
    steps = [env.step(np.array([[speed]])).obs["policy"][0, 2:].tolist() for speed in (10, -7, 10)]
    policy = constant_policy(env.spec, [50.0])
    policy.controller.update(env.spec.controller)
    Path("policy").write_bytes(policy.to_bytes())
    deploy(Cart(coach=(1, 2)))
    seen = read_spooled(min(Path("record").glob("*s")))[1]["obs.policy"][0, :4, 2:]
    np.testing.assert_allclose(seen, [[0, 0], [1, 0], [-0.7, 1], [1, -0.7]], atol=1e-6)
    np.testing.assert_allclose(seen[1:], steps, atol=1e-6)


class Homing(Cart):
    """It says what is in force, on all but its third step, and its reset zeroes that."""

    force = 0.0

    def read(self):
        return None if self.writes == 3 else super().read()._replace(applied=[self.force])

    def write(self, action):
        self.force = float(action[0])
        super().write(action)

    def reset(self):
        self.force = 0.0


def test_slew_goes_from_what_the_device_says_is_in_force_and_old_news_is_not_stored():
    deploy(cart := Homing(), episodes=2, slew=20)
    assert cart.written()[49] > 2 and cart.written()[50] == pytest.approx(0.1)
    np.testing.assert_allclose(recorded("action"), np.array(cart.written()) / 10, atol=1e-6)


def test_a_reset_that_hangs_between_its_actions_is_stopped():
    def reset():
        yield [1.0]
        time.sleep(1)
        yield [2.0]

    (cart := Cart()).reset = reset
    with running(cart, stale_seconds=0.3) as hardware:
        assert stays_stopped(cart, hardware)
    assert cart.written() == [1]


def test_a_ctrl_c_that_the_driver_swallows_still_ends_it():
    def swallow():
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGINT)

    (cart := Cart()).takeover = swallow
    with pytest.raises(KeyboardInterrupt):
        deploy(cart)
    assert (cart.writes, cart.calls[-1][0]) == (1, "stop")


def test_stop_says_when_it_has_stopped_nothing():
    deploy(Cart())
    done = run("device", "stop")
    assert (done.returncode, "no actor of this user's" in done.stderr) == (1, True)
