"""Rollouts in JAX: policy and physics in one jitted scan, or a user's model between the steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onstage_actors.collect.rollout import Latest, Rollout
from onstage_actors.policy import jax_graph
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import JaxEnv
from onstage_envs.physics.jax_random import JaxRandom, key_from
from onstage_protos.data.heads import Weights
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch

Unroll = Callable[[Weights, Any], Any]
"""From the weights and the carry, to the next carry and the rollout's columns."""


class JaxCollector:
    """Takes up new weights between snippets. Its time all counts as physics."""

    def __init__(self, env: JaxEnv, watchdog: Watchdog) -> None:
        self._env = env
        self._watchdog = watchdog
        self._compiled: dict[Any, Any] = {}

    def reset(self, seed: int) -> None:
        self._watchdog.allow_compiling()
        self._carry = (*self._env.initial(seed), jax.random.fold_in(key_from(seed), 1))

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        version, policy, _ = latest()
        structure = (length, policy.graph)
        while True:
            if structure not in self._compiled:
                clock.switch(None)
                self._compiled[structure] = self._compile(policy, length)
                if (newest := latest()).policy.graph == policy.graph:  # Compiling took a while.
                    version, policy = newest.version, newest.policy
            clock.switch("physics")
            self._watchdog.feed()
            carry, columns = self._compiled[structure](policy.weights, self._carry)
            if not self._env.grow_to_fit(carry[0]):
                break
            self._compiled.clear()  # Those steps dropped contacts, so they are taken again.
        first_obs, (action, log_prob, steps) = jax.device_get((self._carry[1], columns))
        self._carry = carry
        clock.switch("transport")
        versions, envs = np.full((length, 1), version), np.arange(self._env.count)
        return Rollout(first_obs, versions, action, log_prob, steps, envs)

    def _compile(self, policy: PolicyData, length: int) -> Unroll:
        self._watchdog.allow_compiling()
        network = Network(policy)
        if jax_graph.runs_in_jax(policy.graph):
            scan = jax.jit(partial(self._scan, network, length))
            unroll: Unroll = scan.lower(policy.weights, self._carry).compile()
        else:
            out = network.forward(policy.weights, self._carry[1])
            step = jax.jit(partial(self._step, network))
            compiled = step.lower(_head_weights(policy.weights), self._carry, out).compile()
            unroll = partial(self._take_turns, network, compiled, length)
        if self._env.backend == "warp":  # It compiles its kernels when they first run.
            jax.block_until_ready(unroll(policy.weights, self._carry))
        return unroll

    def _step(self, network: Network, weights: Weights, carry: Any, out: Array) -> Any:
        """Samples an action from the network's outputs, and steps the physics."""
        state, _, key = carry
        key, policy_key, env_key = jax.random.split(key, 3)
        action, log_prob = network.head.sample(jnp, weights, out, JaxRandom(policy_key))
        state, step = self._env.advance(state, network.to_env(jnp, action), env_key)
        return (state, step.obs, key), (action, log_prob, step)

    def _scan(self, network: Network, length: int, weights: Weights, carry: Any) -> Any:
        def one_step(carry: Any, _: None) -> Any:
            out = jax_graph.forward(network.graph, {**weights, **carry[1]})["output"]
            return self._step(network, weights, carry, out)

        return jax.lax.scan(one_step, carry, length=length)

    def _take_turns(
        self, network: Network, step: Callable[..., Any], length: int, weights: Weights, carry: Any
    ) -> Any:
        """As `_scan`, with the network in ONNX Runtime."""
        rows = []
        for _ in range(length):
            self._watchdog.feed()
            carry, row = step(_head_weights(weights), carry, network.forward(weights, carry[1]))
            rows.append(row)
        return carry, jax.tree.map(lambda *column: np.stack(column), *jax.device_get(rows))


def _head_weights(weights: Weights) -> Weights:
    return {name: weights[name] for name in weights.keys() & {"log_std"}}
