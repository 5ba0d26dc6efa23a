import numpy as np
import pytest

from attempt_parts import SPEC
from harness import constant_policy
from onstage_actors.policy.exploration import Explorer
from onstage_actors.policy.inference import Network
from onstage_protos.v1.learner_pb2 import Guidance


def test_sticky_and_random_actions_are_marked_as_not_the_policys():
    policy = constant_policy(SPEC, [9.0, 0.0])
    explorer = Explorer(Network(policy), np.random.default_rng(0))
    obs, no = np.zeros((20_000, 1)), np.zeros(20_000, bool)
    wild = explorer.decide(policy.weights, Guidance(random=1), {"policy": obs}, ~no, {})
    assert wild.forced.mean() == pytest.approx(0.98 / np.log(50), abs=0.01)
    assert wild.action[wild.forced].mean() == pytest.approx(0.5, abs=0.02)
    sticky = explorer.decide(policy.weights, Guidance(sticky=0.3), {"policy": obs}, no, {})
    assert sticky.forced.mean() == pytest.approx(0.3, abs=0.01)
    assert (sticky.action == wild.action)[sticky.forced].all()
    assert not explorer.decide(
        policy.weights, Guidance(sticky=0.3), {"policy": obs}, ~no, {}
    ).forced.any()


def decisions(guidance, steps, envs):
    """Of a policy that never presses, in one episode."""
    policy = constant_policy(SPEC, [30.0, 0.0])
    explorer, obs = Explorer(Network(policy), np.random.default_rng(0)), np.zeros((envs, 1))
    return [
        explorer.decide(policy.weights, guidance, {"policy": obs}, np.full(envs, t == 0), {})
        for t in range(steps)
    ]


def test_a_random_action_is_kept_for_a_while_and_mostly_a_short_one():
    made = decisions(Guidance(random=1e-2, random_hold=15), 40, envs=50_000)
    pressed = np.array([decision.action[:, 0] for decision in made])
    lengths = pressed[:, pressed[:10].any(axis=0)].sum(axis=0)
    assert np.percentile(lengths, [15, 95]).tolist() == [1, pytest.approx(15, abs=1)]
    assert np.median(lengths) in (3, 4)
    assert np.array([decision.forced for decision in made])[pressed == 1].all()


def test_deterministic_guidance_overrides_random_actions():
    (decision,) = decisions(Guidance(random=1, deterministic=True), 1, envs=100)
    assert decision.greedy.all()
    assert not decision.action.any()
