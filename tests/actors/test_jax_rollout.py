"""Any model acts in a JAX env: inside the scan where it can, and otherwise between the steps."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import encoders
from harness import SPEC
from onstage_actors.collect.jax_rollout import JaxCollector
from onstage_actors.collect.rollout import Published
from onstage_actors.policy.jax_graph import runs_in_jax
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import JaxEnv, Step
from onstage_learner.models.networks import PolicyNetwork
from onstage_learner.models.settings import CLASSES_GIVEN, ModelSettings
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance


class Drift(JaxEnv):
    """Each action moves the observation."""

    spec, count, backend = SPEC, 4, "mjx"
    reset = step = render = close = None

    def initial(self, seed):
        state = jnp.arange(12.0).reshape(4, 3) / 6
        return state, {"policy": state}

    def advance(self, state, action, key):
        state, no = state + action, jnp.zeros(4, bool)
        return state, Step({"policy": state}, action[:, 0], no, no, ~no, no, {})


class Plain(nn.Sequential):
    def __init__(self, observation_space):
        super().__init__(nn.Linear(3, 8), nn.ELU(), nn.Linear(8, 8), nn.ReLU())


@pytest.mark.parametrize(
    ("kind", "in_scan"), [(None, True), (Plain, True), (encoders.Small, False)]
)
def test_it_reports_the_probabilities_that_torch_gives_with_each_new_policy(kind, in_scan):
    CLASSES_GIVEN["__main__:Given"] = kind
    settings = ModelSettings(model="__main__:Given" if kind else "auto", hidden=[8])
    collector = JaxCollector(Drift(), Watchdog(None))
    collector.reset(0)
    for seed in (0, 1):
        policy = PolicyNetwork.from_settings(settings, SPEC, torch.manual_seed(seed))
        policy.body.layers()[-1][0].data.normal_()
        policy.observe(torch.randn(50, 3) * 3 + 1)
        published = Published(seed, policy.export(), Guidance())
        assert runs_in_jax(published.policy.graph) == in_scan

        rollout = collector.collect(lambda newest=published: newest, 5, Stopwatch(ACTOR_PHASES))
        obs = np.concatenate([rollout.first_obs["policy"][None], rollout.steps.obs["policy"]])
        np.testing.assert_allclose(np.diff(obs, axis=0)[..., 0], rollout.steps.reward, atol=1e-5)
        normalized = policy.normalizer(torch.tensor(obs[:-1])).flatten(0, 1)
        expected = policy.log_prob(normalized, torch.tensor(rollout.action).flatten(0, 1))
        np.testing.assert_allclose(rollout.log_prob.ravel(), expected.detach(), atol=1e-4)
