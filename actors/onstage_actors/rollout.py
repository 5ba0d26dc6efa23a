"""Stepping a batch of envs for one snippet's length."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from onstage_actors.inference import Network
from onstage_actors.watchdog import Watchdog
from onstage_envs.env import Env, Observations, Step
from onstage_protos.policy import PolicyData
from onstage_protos.snippets import Snippets
from onstage_protos.spaces import Array
from onstage_protos.stopwatch import Stopwatch

Latest = Callable[[], tuple[int, PolicyData]]
"""Gives the newest policy and its version, without waiting."""


class Rollout(NamedTuple):
    """Arrays are [time, envs, ...], but for `first_obs`."""

    first_obs: Observations
    version: Array
    action: Array
    log_prob: Array
    steps: Step

    def to_snippets(self, dtype: np.dtype[Any]) -> Snippets:
        """One snippet per env."""
        steps = self.steps
        snippets = np.zeros(steps.reward.shape[1], dtype)
        for group, obs in steps.obs.items():
            snippets[f"obs.{group}"][:, 0] = self.first_obs[group]
            snippets[f"obs.{group}"][:, 1:] = obs.swapaxes(0, 1)
        for name in ("version", "action", "log_prob"):
            snippets[name] = getattr(self, name).swapaxes(0, 1)
        for name in ("reward", "terminated", "truncated", "valid"):
            snippets[name] = getattr(steps, name).T
        return snippets


class Collector(Protocol):
    def reset(self, seed: int) -> None: ...

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout: ...


def stack(steps: list[Step]) -> Step:
    def column(rows: tuple[Any, ...]) -> Any:
        if isinstance(rows[0], dict):
            return {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return np.array(rows)

    return Step(*map(column, zip(*steps, strict=True)))


class NumpyCollector:
    """Takes up new weights between any two steps."""

    def __init__(self, env: Env, watchdog: Watchdog) -> None:
        self._env = env
        self._watchdog = watchdog

    def reset(self, seed: int) -> None:
        self._watchdog.feed()
        self._obs = self._env.reset(seed)
        self._random = np.random.default_rng([seed, 1])
        self._network: Network | None = None

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        network = self._network = self._network or Network(latest()[1])
        first_obs, decisions, steps = self._obs, [], []
        for _ in range(length):
            clock.switch("inference")
            version, policy = latest()
            action, log_prob = network.sample(np, policy.tensors, self._obs["policy"], self._random)
            decisions.append(([version], action, log_prob))
            env_action = network.to_env(np, action)
            clock.switch("physics")
            self._watchdog.feed()
            steps.append(self._env.step(env_action))
            self._obs = steps[-1].obs
        clock.switch("transport")
        versions, actions, log_probs = map(np.array, zip(*decisions, strict=True))
        return Rollout(first_obs, versions, actions, log_probs, stack(steps))
