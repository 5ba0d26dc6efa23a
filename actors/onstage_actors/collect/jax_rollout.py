"""Rollouts in JAX: the policy and the env in one jitted scan, or a user's model between steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from onstage_actors.collect.jax_exploration import RandomActions
from onstage_actors.collect.jax_snippets import can_lay_out, lay_out
from onstage_actors.collect.rollout import Latest, Published, Rollout
from onstage_actors.policy import jax_graph
from onstage_actors.policy.inference import Network, State
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import JaxEnv, Step
from onstage_envs.physics.jax_random import JaxRandom, key_from
from onstage_protos.data.heads import Weights
from onstage_protos.data.observations import Observations
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.stopwatch import Stopwatch

_STEP_COLUMNS = ("reward", "terminated", "truncated", "valid")


class Carry(NamedTuple):
    """All that one step hands to the next."""

    env_state: Any
    obs: Observations
    fresh: Array
    """[envs]: whether the observation is the first of an episode."""
    key: Array
    memory: State = None
    random_actions: RandomActions | None = None
    """None until the guidance first asks for any, so that most rollouts never pay for them."""


class Inputs(NamedTuple):
    """What the learner may change between two rollouts, with no new compilation."""

    weights: Weights
    random: Array
    random_hold: Array

    @classmethod
    def of(cls, published: Published) -> "Inputs":
        rate, hold = published.guidance.random, published.guidance.random_hold
        return cls(published.policy.weights, np.float32(rate), np.float32(hold))

    def for_head(self, network: Network) -> "Inputs":
        own = {name: self.weights[name] for name in network.head.weight_shapes}
        return self._replace(weights=own)


class Row(NamedTuple):
    """One step, or with a leading time axis a rollout's."""

    action: Array
    log_prob: Array
    """Of the policy's sample, even where the action was forced."""
    step: Step
    forced: Array | None = None
    out: Array | None = None


Unroll = Callable[[Inputs, Carry], tuple[Carry, Row]]


class JaxCollector:
    """Takes up new weights between snippets. Its time all counts as physics.

    Attributes:
        snippet_dtype: if set, a rollout leaves the device as such snippets.
    """

    def __init__(self, env: JaxEnv, watchdog: Watchdog) -> None:
        self.snippet_dtype: np.dtype[Any] | None = None
        self._env = env
        self._watchdog = watchdog
        self._compiled: dict[Any, tuple[Network, Unroll]] = {}

    def reset(self, seed: int) -> None:
        self._watchdog.allow_compiling()
        env_state, obs = self._env.initial(seed)
        fresh = jnp.ones(self._env.count, bool)
        self._carry = Carry(env_state, obs, fresh, jax.random.fold_in(key_from(seed), 1))

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        published = latest()
        first = self._carry_for(published)
        graph = published.policy.graph
        structure = (length, graph, first.random_actions is None)
        while True:
            if structure not in self._compiled:
                clock.switch(None)
                self._compiled[structure] = self._compile(published, first, length)
                if (newest := latest()).policy.graph == graph:  # Compiling took a while.
                    published = newest
            clock.switch("physics")
            self._watchdog.feed()
            network, unroll = self._compiled[structure]
            self._carry, rows = unroll(Inputs.of(published), first)
            if not self._env.grow_to_fit(self._carry.env_state):
                break
            self._compiled.clear()  # Those steps dropped contacts, so they are taken again.
        snippets = self._finish(published.version, first, rows)
        if snippets is not None:
            first, rows = _read_from(snippets, first, rows)
        first_obs, first_state, rows = jax.device_get((first.obs, first.memory, rows))
        clock.switch("transport")
        log_prob = _log_probs(network, published.policy.weights, rows)
        return Rollout(
            first_obs=first_obs,
            version=np.full((length, 1), published.version),
            action=rows.action,
            log_prob=log_prob,
            steps=rows.step,
            envs=np.arange(self._env.count),
            forced=False if rows.forced is None else rows.forced,
            first_state=first_state,
            snippets=snippets if log_prob is rows.log_prob else None,
        )

    def _finish(self, version: int, first: Carry, rows: Row) -> Snippets | None:
        """None for a rollout that has to be padded, or widened to 64 bits, on the host."""
        dtype = self.snippet_dtype
        if dtype is None or dtype["valid"].shape != rows.log_prob.shape[:1]:
            return None
        before = {f"obs.{name}": obs for name, obs in first.obs.items()}
        before |= {} if first.memory is None else {"state": first.memory}
        steps = {f"obs.{name}": obs for name, obs in rows.step.obs.items()}
        steps |= {name: getattr(rows.step, name) for name in _STEP_COLUMNS}
        steps |= {"action": rows.action, "log_prob": rows.log_prob}
        if not can_lay_out(dtype, list(steps)):
            return None
        return lay_out(dtype, version, before, steps)

    def _carry_for(self, published: Published) -> Carry:
        """The carry, with room for the policy's memory and for any random actions."""
        carry, envs, size = self._carry, self._env.count, published.policy.state_size
        if size != (0 if carry.memory is None else carry.memory.shape[1]):
            carry = carry._replace(memory=jnp.zeros((envs, size), jnp.float32) if size else None)
        if published.guidance.random and carry.random_actions is None:
            random_actions = RandomActions.none_yet(published.policy.action, envs)
            carry = carry._replace(random_actions=random_actions)
        return carry

    def _compile(self, published: Published, carry: Carry, length: int) -> tuple[Network, Unroll]:
        self._watchdog.allow_compiling()
        network, inputs = Network(published.policy), Inputs.of(published)
        if jax_graph.runs_in_jax(network.graph):
            scan = jax.jit(partial(self._scan, network, length))
            unroll: Unroll = scan.lower(inputs, carry).compile()
        else:
            outputs = network.step(inputs.weights, carry.obs, carry.memory)
            step = jax.jit(partial(self._step, network))
            compiled = step.lower(inputs.for_head(network), carry, *outputs).compile()
            unroll = partial(self._take_turns, network, compiled, length)
        if self._env.backend == "warp":  # It compiles its kernels when they first run.
            jax.block_until_ready(unroll(inputs, carry))
        return network, unroll

    def _step(
        self, network: Network, inputs: Inputs, carry: Carry, out: Array, memory: State
    ) -> tuple[Carry, Row]:
        """Chooses an action from the network's outputs, and steps the env."""
        key, policy_key, env_key = jax.random.split(carry.key, 3)
        random = JaxRandom(policy_key)
        action, log_prob = network.head.sample(jnp, inputs.weights, out, random)
        forced, held = None, carry.random_actions
        if held is not None:
            # The next mask may forbid an action, so with masks none is held.
            hold = 0 if ACTION_MASK in carry.obs else inputs.random_hold
            held = held.advance(network.head, out, carry.fresh, inputs.random, hold, random)
            forced = held.steps_to_hold > 0
            action = jnp.where(forced[:, None], held.action, action)

        env_state, step = self._env.advance(carry.env_state, network.to_env(jnp, action), env_key)
        fresh = ~step.valid
        if memory is not None:
            memory = jnp.where(fresh[:, None], 0, memory)
        row = Row(action, log_prob, step, forced, None if held is None else out)
        return Carry(env_state, step.obs, fresh, key, memory, held), row

    def _scan(
        self, network: Network, length: int, inputs: Inputs, carry: Carry
    ) -> tuple[Carry, Row]:
        def one_step(carry: Carry, _: None) -> tuple[Carry, Row]:
            given = {**inputs.weights, **carry.obs, "state": carry.memory}
            outputs = jax_graph.forward(network.graph, given)
            return self._step(network, inputs, carry, outputs["output"], outputs.get("next_state"))

        return jax.lax.scan(one_step, carry, length=length)

    def _take_turns(
        self, network: Network, step: Callable[..., Any], length: int, inputs: Inputs, carry: Carry
    ) -> tuple[Carry, Row]:
        """As `_scan`, with the network in ONNX Runtime."""
        rows, for_head = [], inputs.for_head(network)
        for _ in range(length):
            self._watchdog.feed()
            carry, row = step(
                for_head, carry, *network.step(inputs.weights, carry.obs, carry.memory)
            )
            rows.append(row)
        return carry, jax.tree.map(lambda *column: np.stack(column), *jax.device_get(rows))


def _read_from(snippets: Snippets, first: Carry, rows: Row) -> tuple[Carry, Row]:
    """With views of the snippets in place of what those hold, which is then not copied again."""

    def by_time(name: str) -> Array:
        return snippets[name].swapaxes(0, 1)

    seen = {name: by_time(f"obs.{name}") for name in first.obs}
    step = rows.step._replace(
        obs={name: obs[1:] for name, obs in seen.items()},
        **{name: by_time(name) for name in _STEP_COLUMNS},
    )
    return (
        first._replace(obs={name: obs[0] for name, obs in seen.items()}),
        rows._replace(action=by_time("action"), log_prob=by_time("log_prob"), step=step),
    )


def _log_probs(network: Network, weights: Weights, rows: Row) -> Array:
    """Of the actions that were taken, however they were chosen."""
    if rows.forced is None or rows.out is None or not rows.forced.any():
        return rows.log_prob
    steps = zip(rows.out, rows.action, strict=True)
    return np.array([network.head.log_prob(weights, out, action) for out, action in steps])
