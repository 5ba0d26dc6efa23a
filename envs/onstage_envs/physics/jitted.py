"""What every env in JAX shares: JAX's settings, and being stepped from Python."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from onstage_envs.env import JaxEnv, Step
from onstage_envs.physics.jax_random import key_from
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.folders import cache_folder


def configure_jax() -> None:
    """Call before JAX makes its first array."""
    # Other actors, and the learner, may share the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "jax"))
    # A GPU's default keeps 10 bits, which is too few for a solver or a log-probability.
    jax.config.update("jax_default_matmul_precision", "highest")


def without_weak_types(tree: Any) -> Any:
    """Arrays made from Python numbers are weakly typed, and a change of that forces a recompile."""
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), tree)


class JittedEnv(JaxEnv):
    """Has `reset` and `step`, by keeping the state of the pure functions."""

    state: Any
    _jitted_advance: Callable[..., Any]

    def reset(self, seed: int) -> Observations:
        self._key = jax.random.fold_in(key_from(seed), 1)
        self.state, obs = self.initial(seed)
        return jax.device_get(obs)

    def step(self, action: Array) -> Step:
        self._key, key = jax.random.split(self._key)
        while True:
            state, step = self._jitted_advance(self.state, action, key)
            if not self.grow_to_fit(state):
                self.state = state
                return jax.device_get(step)
