"""A device's limits hold through a kill, travel with the policy, and go only when a user says."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
from harness import HandActor, constant_policy, refusal, serving, until
from onstage.api.policies import read_policy
from onstage_learner.server.run_limits import RunLimits
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.policy import PolicyData
from toy_devices import CART_SPEC, Cart, diary, driving

SIMULATOR = "toy_devices:simulated_cart"
FULL_AHEAD = constant_policy(CART_SPEC, [50.0])
CART = "device.driver=toy_devices:Cart", "device.stale_seconds=30", "device.kwargs.diary=diary"
PPO = "algo.snippet_length=8", "algo.batch_steps=32", "algo.minibatch_steps=32", "algo.hidden=[8]"


def save_policy(**limits):
    policy = DeviceLimits(**limits).saved_in(FULL_AHEAD)
    policy.controller["control_hz"] = Cart.hz
    Path("policy").write_bytes(policy.to_bytes())


def deployed(policy="policy", **device):
    """What the cart is told in one episode."""
    device = {"stale_seconds": 30, "resume": True} | device
    onstage.run_device(cart := Cart(), policy=policy, episodes=1, device=device)
    return cart.written()


def attached(learner, **device):
    """What a cart is told in its first steps for that learner."""
    with driving(cart := Cart(), learner.address, **device):
        until(lambda: cart.writes > 3)
    return set(cart.written())


def written():
    return [value for what, value in diary() if what == "write"]


def test_limits_outlast_a_kill_before_the_first_checkpoint_and_reach_the_policy(start):
    limits = "device.action_low=-0.3", "device.action_high=0.3"
    never_saves = "run.checkpoint_seconds=1000", "--run-dir", "run"
    train = start("train", SIMULATOR, *PPO, *CART, *limits, *never_saves)
    train.until(written)
    train.finish(signal.SIGKILL)
    until(lambda: diary()[-1] == ("stop", None))
    assert not list(Path("run", "checkpoints").iterdir())

    before = len(written())
    assert start("train", SIMULATOR, *CART, "--steps", 64, "--run-dir", "run").finish() == 0
    assert len(written()) >= before + 64
    assert np.abs(written()).max() == pytest.approx(0.3)
    saved = PolicyData.read(Path("run", "policy.safetensors")).controller
    assert saved == {"control_hz": 200, "limits": {"action_low": [-0.3], "action_high": [0.3]}}


def test_an_attached_devices_limits_hold_for_the_run_until_its_user_states_others():
    with serving(Path("run"), what=SIMULATOR) as learner:
        learner.weights.publish(FULL_AHEAD)
        assert attached(learner, action_high=3) == {3}
    with serving(Path("run"), what=SIMULATOR) as learner:
        learner.weights.publish(FULL_AHEAD)
        assert attached(learner) == {3}
        assert attached(learner, action_high=4) == {4}
        assert attached(learner, name="another") == {4}
        assert attached(learner, action_high=[]) == {10}
        assert attached(learner, name="third") == {4}


def test_a_new_run_keeps_the_limits_of_the_checkpoint_that_it_starts_from():
    first = serving(Path("first"), *PPO, what=SIMULATOR, learning=True)
    with first as learner, driving(Cart(), learner.address, action_high=3):
        until(lambda: learner.state.progress.updates)
    checkpoint = Path(shutil.copy(max(Path("first", "checkpoints").iterdir()), "bare"))
    with serving(Path("second"), *PPO, what=SIMULATOR, start_from=checkpoint) as learner:
        learner.weights.publish(FULL_AHEAD)
        assert attached(learner) == {3}


def test_the_policy_gets_the_tightest_of_several_devices_limits_and_the_devices_rate():
    limits = RunLimits(Path("limits"))
    limits.inherit(DeviceLimits(action_low=-1, slew=1))
    spec = CART_SPEC.model_copy(update={"controller": {"control_hz": 20}})
    limits.admit("a", '{"action_high": 2, "slew": 9, "state_limits": {"0": [-1, 5]}}', spec)
    limits.admit("b", '{"action_high": 3, "slew": 8, "state_limits": {"0": [null, 4]}}', spec)
    tightest = {"action_low": [-1], "action_high": [2], "slew": [8], "state_limits": {"0": [-1, 4]}}
    assert limits.saved_in(FULL_AHEAD).controller == {"control_hz": 20, "limits": tightest}
    limits.configure(DeviceLimits(action_high=7))
    assert RunLimits(Path("limits")).current.action_high == (7,)


@pytest.mark.parametrize(
    ("stated", "cause"), [('{"slew": [1, 2]}', "has 2 numbers"), ('{"jerk": 1}', "can't be read")]
)
def test_a_device_with_limits_that_make_no_sense_is_refused_and_they_are_not_kept(stated, cause):
    with serving(Path("run")) as learner:
        assert cause in refusal(lambda: HandActor(learner).join(device=True, limits_json=stated))
        assert not learner.state.device_limits.current.stated()


def test_a_bare_policy_file_brings_its_limits_to_a_device_unless_others_are_stated():
    save_policy(action_high=3, slew=100, state_limits={0: (None, 0.3)})
    own = deployed()
    assert (own[0], max(own)) == (0.5, 3) and len(own) < 50
    assert len(deployed(state_limits={1: [None, 1000]})) < 50
    assert len(deployed(state_limits={})) < 50
    assert deployed(action_high=4, slew=[], state_limits={0: [None, None]}) == [4] * 50


def test_a_policy_with_no_limits_of_its_own_takes_those_of_its_run_folder():
    save_policy()
    Path("config.yaml").write_text("env.id: device\ndevice.action_high: 3\ndevice.slew: []")
    assert set(deployed()) == {3}
    assert onstage.load_policy("policy")([0, 0]) == 3


def test_a_file_beside_a_policy_does_not_loosen_its_limits():
    save_policy(action_high=3)
    for text in ("device: {action_high: 9}", "device: cuda", "- not: [settings"):
        Path("config.yaml").write_text(text)
        assert read_policy("policy")[0].controller["limits"] == {"action_high": [3]}


def test_load_policy_keeps_to_the_bounds_the_slew_and_the_limits_on_state():
    save_policy(action_high=1.25, slew=100, state_limits={0: (-1, 1)})
    policy, rng = onstage.load_policy("policy"), np.random.default_rng(0)
    assert [policy([0, 0], rng).item() for _ in range(4)] == [0.5, 1, 1.25, 1.25]
    policy.reset()
    assert policy(np.zeros((2, 2))).tolist() == [[0.5], [0.5]]
    with pytest.raises(onstage.OnstageError, match="observation 0 is 2, outside its limits"):
        policy([2, 0])
    assert onstage.load_policy("policy", limits={"slew": [], "action_high": 2})([0, 0]) == 2


def test_eval_keeps_to_the_limits_on_a_device_and_in_a_simulator():
    save_policy(action_high=1.25, slew=100)
    cart = {"driver": "toy_devices:Cart", "kwargs": {"diary": "diary"}, "stale_seconds": 30}
    onstage.evaluate("policy", episodes=1, device=cart)
    assert (written()[0], max(written())) == (0.5, 1.25)

    def scores(**device):
        env = {"id": "toy_devices:PaidForSpeed", "episode_length": 4}
        result = onstage.evaluate("policy", episodes=3, env=env, device=device)
        return result["return_mean"], result["length_mean"]

    assert scores() == (0.5 + 1 + 1.25 + 1.25, 4)
    assert scores(state_limits={0: [None, 1.4]}) == (0.5 + 1, 2)
    assert scores(action_high=[], slew=[]) == (40, 4)


def test_the_onnx_file_has_the_bounds_in_its_graph_and_every_limit_in_its_metadata():
    save_policy(action_high=3, slew=100)
    onstage.export("policy", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": np.zeros((1, 2), np.float32)})[0].item() == 3
    controller = json.loads(session.get_modelmeta().custom_metadata_map["controller"])
    assert controller["limits"] == {"action_high": [3], "slew": [100]}
