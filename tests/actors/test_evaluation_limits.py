"""Evaluating a policy under a device's limits."""

import numpy as np
import torch

from onstage.config.sources import resolve
from onstage_actors.evaluation.play import play
from onstage_actors.policy.inference import Network
from onstage_envs.realtime.limited_env import within_limits


def test_memory_is_empty_at_the_start_of_the_episode_after_a_limit_is_passed(monkeypatch):
    config = resolve("memory_envs:Cue", {"algo": {"memory": "gru"}})
    env = config.env.build(1)
    policy = config.algo.build(env.spec, torch.manual_seed(0), torch.device("cpu")).policy.export()
    policy.controller["limits"] = {"state_limits": {"1": [-1, 0.5]}}  # Passed a step from the end.
    first_states, act = [], Network.act

    def spy(network, weights, obs, state):
        if obs["policy"][0, 0] and state is not None:
            first_states.append(np.abs(state).max())
        return act(network, weights, obs, state)

    monkeypatch.setattr(Network, "act", spy)
    played = play(within_limits(env, policy), policy, episodes=4, seed=0)
    assert [episode.episode_return for episode in played] == [0] * 4
    assert first_states == [0] * 3
