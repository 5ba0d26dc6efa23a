"""Stepping a batch of envs for one snippet's length."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from onstage_actors.policy.exploration import Explorer
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env, Step
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance


class Published(NamedTuple):
    version: int
    policy: PolicyData
    guidance: Guidance


Latest = Callable[[], Published]
"""Gives the newest, without waiting."""


class Rollout(NamedTuple):
    """Arrays are [time, envs, ...], but for `first_obs` and `envs`."""

    first_obs: Observations
    version: Array
    action: Array
    log_prob: Array
    steps: Step
    envs: Array
    """Which of the actor's envs these are."""
    greedy: Array = False
    forced: Array = False
    taught: Array | None = None
    """What the env's teacher would have done, if it was asked."""
    marks: Mapping[str, Array] = MappingProxyType({})
    """A device's."""
    sampled: tuple[Array, Array] | None = None
    """In real time, where `action` is what took effect: the policy's own, and its `log_prob`."""

    def columns(self) -> dict[str, Array]:
        """By their names in a snippet. The observations are those that the steps led to."""
        steps = self.steps
        return {
            **{f"obs.{group}": obs for group, obs in steps.obs.items()},
            **{name: getattr(self, name) for name in ("version", "action", "log_prob")},
            **{
                name: getattr(steps, name)
                for name in ("reward", "terminated", "truncated", "valid")
            },
        }

    def to_snippets(self, dtype: np.dtype[Any]) -> Snippets:
        """One snippet per env."""
        snippets = np.zeros(len(self.envs), dtype)
        for group, obs in self.first_obs.items():
            snippets[f"obs.{group}"][:, 0] = obs
        for name, column in (self.columns() | dict(self.marks)).items():
            snippets[name][:, -len(column) :] = column.swapaxes(0, 1)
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
        env.on_progress(watchdog.feed)

    def reset(self, seed: int) -> None:
        self._watchdog.feed()
        self._obs = self._env.reset(seed)
        self._progress = np.zeros(self._env.count)
        self._fresh = np.ones(self._env.count, bool)
        self._random = np.random.default_rng([seed, 1])
        self._explorer: Explorer | None = None

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        env, (_, policy, guidance) = self._env, latest()
        explorer = self._explorer or Explorer(Network(policy), self._random)
        self._explorer, teach = explorer, guidance.teach
        first_obs, decisions, steps, taught = self._obs, [], [], []
        for _ in range(length):
            clock.switch("inference")
            version, policy, guidance = latest()
            if policy.graph != explorer.network.graph:
                explorer.network = Network(policy)
            decision = explorer.decide(
                policy.weights, guidance, self._obs, self._progress, self._fresh
            )
            decisions.append(
                ([version], decision.action, decision.log_prob, decision.greedy, decision.forced)
            )
            env_action = explorer.network.to_env(np, decision.action)
            clock.switch("physics")
            self._watchdog.feed()
            if teach:
                taught.append(env.teach())
            steps.append(step := env.step(env_action))
            self._obs, self._fresh = step.obs, ~step.valid
            if guidance.frontier:  # Practice is for exploring, wherever it is.
                self._progress = step.metrics.get("progress", 0) + step.metrics.get("practice", 0)
        clock.switch("transport")
        versions, action, log_prob, greedy, forced = map(np.array, zip(*decisions, strict=True))
        envs, answers = np.arange(env.count), np.array(taught) if teach else None
        return Rollout(
            first_obs, versions, action, log_prob, stack(steps), envs, greedy, forced, answers
        )
