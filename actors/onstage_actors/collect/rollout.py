"""Steps a batch of envs for one snippet's length."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from onstage_actors.policy.exploration import Decision, Explorer, MakeExplorer, Metrics
from onstage_actors.policy.inference import Network, State
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env, Step
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance


class Published(NamedTuple):
    """A policy from the learner, and the guidance that came with it."""

    version: int
    policy: PolicyData
    guidance: Guidance


Latest = Callable[[], Published]
"""Gives the newest policy, without waiting."""


class Rollout(NamedTuple):
    """Arrays are [time, envs, ...], except `first_obs`, `first_state` and `envs`."""

    first_obs: Observations
    version: Array
    action: Array
    log_prob: Array
    steps: Step
    envs: Array
    """Which of the actor's envs these are."""
    greedy: Array = False
    forced: Array = False
    """These two are as in `Decision`."""
    extras: Mapping[str, Array] = MappingProxyType({})
    """What an algorithm's own explorer recorded for its adder."""
    marks: Mapping[str, Array] = MappingProxyType({})
    """The columns that only a device has."""
    sampled: tuple[Array, Array] | None = None
    """In real time `action` is what took effect, and these are the policy's own action and its
    log-probability."""
    lengths: Array | None = None
    """[envs], if some envs have fewer steps than others. Their last rows are then not valid."""
    first_state: State = None
    """What a recurrent policy remembered before the first step."""
    snippets: Snippets | None = None
    """The same steps, if the collector has laid them out already. They are read-only."""

    def columns(self) -> dict[str, Array]:
        """By their names in a snippet. The observations are those that the steps led to."""
        steps = self.steps
        return {
            **{f"obs.{group}": obs for group, obs in steps.obs.items()},
            "version": self.version,
            "action": self.action,
            "log_prob": self.log_prob,
            "reward": steps.reward,
            "terminated": steps.terminated,
            "truncated": steps.truncated,
            "valid": steps.valid,
        }

    def to_snippets(self, dtype: np.dtype[Any]) -> Snippets:
        """One snippet per env."""
        if self.snippets is not None and self.snippets.dtype == dtype:
            return self.snippets
        snippets = np.zeros(len(self.envs), dtype)
        for group, obs in self.first_obs.items():
            snippets[f"obs.{group}"][:, 0] = obs
        if self.first_state is not None:
            snippets["state"] = self.first_state
        for name, column in (self.columns() | dict(self.marks)).items():
            snippets[name][:, -len(column) :] = column.swapaxes(0, 1)
        return snippets


class Collector(Protocol):
    def reset(self, seed: int) -> None: ...

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout: ...


def _stack_rows(rows: Sequence[Any]) -> Any:
    """Stacks arrays, or dicts of arrays, along a new time axis."""
    if isinstance(rows[0], dict):
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return np.array(rows)


def stack(steps: Sequence[Step]) -> Step:
    """Joins steps into one whose arrays are [time, envs, ...]."""
    fields = zip(*steps, strict=True)
    return Step(*map(_stack_rows, fields))


class Row(NamedTuple):
    """One step of a rollout."""

    version: int
    decision: Decision
    extras: dict[str, Array]
    step: Step


def join_rows(first_obs: Observations, first_state: State, rows: Sequence[Row]) -> Rollout:
    versions, decisions, extras, steps = zip(*rows, strict=True)
    return Rollout(
        first_obs=first_obs,
        version=np.array(versions)[:, None],
        action=np.array([decision.action for decision in decisions]),
        log_prob=np.array([decision.log_prob for decision in decisions]),
        steps=stack(steps),
        envs=np.arange(len(steps[0].valid)),
        greedy=np.array([decision.greedy for decision in decisions]),
        forced=np.array([decision.forced for decision in decisions]),
        extras=_stack_rows(extras),
        first_state=first_state,
    )


class NumpyCollector:
    """Steps a simulator from Python, with the newest weights on every step.

    Attributes:
        make_explorer: makes what chooses the actions. It is called once after each reset.
    """

    def __init__(self, env: Env, watchdog: Watchdog) -> None:
        self.make_explorer: MakeExplorer = Explorer
        self._env = env
        self._watchdog = watchdog
        env.on_progress(watchdog.feed)

    def reset(self, seed: int) -> None:
        self._watchdog.feed()
        self._obs = self._env.reset(seed)
        self._metrics: Metrics = {}
        self._fresh = np.ones(self._env.count, bool)
        self._random = np.random.default_rng([seed, 1])
        self._explorer: Explorer | None = None

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        first_obs, first_state = self._obs, self._state()
        rows = [self._act(latest, clock) for _ in range(length)]
        clock.switch("transport")
        return join_rows(first_obs, first_state, rows)

    def _state(self) -> State:
        return self._explorer.state(self._fresh) if self._explorer else None

    def _act(self, latest: Latest, clock: Stopwatch) -> Row:
        clock.switch("inference")
        version, policy, guidance = latest()
        if self._explorer is None:
            self._explorer = self.make_explorer(Network(policy), self._random)
        explorer = self._explorer
        if policy.graph != explorer.network.graph:
            explorer.network = Network(policy)
        decision = explorer.decide(policy.weights, guidance, self._obs, self._fresh, self._metrics)
        env_action = explorer.network.to_env(np, decision.action)

        clock.switch("physics")
        self._watchdog.feed()
        extras = explorer.extras(guidance, decision)
        step = self._env.step(env_action)
        self._obs, self._fresh, self._metrics = step.obs, ~step.valid, step.metrics
        return Row(version, decision, extras, step)
