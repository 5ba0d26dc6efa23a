"""Policy and physics in one jitted scan."""

import logging
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onstage_actors.collect.rollout import Latest, Rollout
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import JaxEnv
from onstage_envs.physics.jax_random import JaxRandom, key_from
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.policy_function import Weights
from onstage_protos.runtime.stopwatch import Stopwatch

log = logging.getLogger("onstage.actor")


class JaxCollector:
    """Takes up new weights between snippets. Its time all counts as physics."""

    def __init__(self, env: JaxEnv, watchdog: Watchdog) -> None:
        self._env = env
        self._watchdog = watchdog
        self._compiled: dict[Any, Any] = {}
        self._warned = False

    def reset(self, seed: int) -> None:
        self._watchdog.allow_compiling()
        self._carry = (*self._env.initial(seed), jax.random.fold_in(key_from(seed), 1))

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        version, policy, guidance = latest()
        if (guidance.frontier or guidance.sticky or guidance.teach) and not self._warned:
            self._warned = True
            log.warning(
                "On %s an actor only samples from the policy: it has no frontier, sticky actions "
                "or teacher. env.backend=cpu has them.",
                self._env.backend,
            )
        shapes = tuple(sorted((name, tensor.shape) for name, tensor in policy.tensors.items()))
        structure = (length, policy.layers, shapes)
        while True:
            if structure not in self._compiled:
                clock.switch(None)
                self._compiled[structure] = self._compile(policy, length)
                version, policy, _ = latest()  # Compiling took a while.
            clock.switch("physics")
            self._watchdog.feed()
            carry, columns = self._compiled[structure](policy.tensors, self._carry)
            if not self._env.grow_to_fit(carry[0]):
                break
            self._compiled.clear()  # Those steps dropped contacts, so they are taken again.
        first_obs, (action, log_prob, steps) = jax.device_get((self._carry[1], columns))
        self._carry = carry
        clock.switch("transport")
        versions, envs = np.full((length, 1), version), np.arange(self._env.count)
        return Rollout(first_obs, versions, action, log_prob, steps, envs)

    def _compile(self, policy: PolicyData, length: int) -> Any:
        self._watchdog.allow_compiling()
        unroll = jax.jit(partial(self._unroll, Network(policy), length))
        compiled = unroll.lower(policy.tensors, self._carry).compile()
        if self._env.backend == "warp":  # It compiles its kernels when they first run.
            jax.block_until_ready(compiled(policy.tensors, self._carry))
        return compiled

    def _unroll(self, network: Network, length: int, weights: Weights, carry: Any) -> Any:
        def one_step(carry: Any, _: None) -> Any:
            state, obs, key = carry
            key, policy_key, env_key = jax.random.split(key, 3)
            action, log_prob = network.sample(jnp, weights, obs["policy"], JaxRandom(policy_key))
            state, step = self._env.advance(state, network.to_env(jnp, action), env_key)
            return (state, step.obs, key), (action, log_prob, step)

        return jax.lax.scan(one_step, carry, length=length)
