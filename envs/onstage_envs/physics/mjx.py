"""The `mjx` back end: MuJoCo in JAX."""

import contextlib
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from onstage_envs.env import JaxEnv, Observations, Step
from onstage_envs.jax_random import JaxRandom, key_from
from onstage_envs.physics.task import Fields, Random, TaskSettings
from onstage_envs.physics.task_env import State, TaskEnv, where_rows
from onstage_protos.folders import cache_folder
from onstage_protos.spaces import Array

with contextlib.redirect_stdout(io.StringIO()):  # It prints that Warp is not installed.
    from mujoco import mjx


class MjxEnv(TaskEnv, JaxEnv):
    xp = jnp
    backend = "mjx"

    def __init__(self, settings: TaskSettings, count: int) -> None:
        # Other actors, and the learner, may share the GPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "jax"))
        super().__init__(settings, count)
        # In float32 the solver never meets a tolerance meant for float64, and would run all its
        # iterations at every step: five times slower, for the same answer.
        options = self.task.model.opt
        options.tolerance = max(options.tolerance, 1e-5)
        options.iterations = min(options.iterations, 10)
        options.ls_iterations = min(options.ls_iterations, 12)
        self._model = mjx.put_model(self.task.model)
        self._blank = mjx.make_data(self.task.model)
        self._jitted_advance = jax.jit(self.advance)

    def initial(self, key: Array) -> tuple[State, Observations]:
        # The arrays that carry a simulation from step to step; MJX computes the rest from them.
        names = (*self._field_names, "act", "qacc_warmstart", "time")
        blank = {name: getattr(self._blank, name) for name in names}
        physics = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.count, *x.shape)), blank)
        state = self._begin(physics, JaxRandom(key))
        return state, state.obs

    def advance(self, state: State, action: Array, key: Array) -> tuple[State, Step]:
        return self._advance(state, action, JaxRandom(key))

    def reset(self, seed: int) -> Observations:
        self._key, key = jax.random.split(key_from(seed))
        self.state, obs = jax.jit(self.initial)(key)
        return jax.device_get(obs)

    def step(self, action: Array) -> Step:
        self._key, key = jax.random.split(self._key)
        self.state, step = self._jitted_advance(self.state, action, key)
        return jax.device_get(step)

    def _run(self, function: Callable[[Any, Any], Any], physics: Fields, **inputs: Array) -> Fields:
        """Applies an MJX function to every simulation."""

        def one(own: Fields) -> Fields:
            data = function(self._model, self._blank.replace(**own))
            return {name: getattr(data, name) for name in physics}

        return jax.vmap(one)({**physics, **inputs})

    def _simulate(self, physics: Fields, control: Array, skip: Array) -> tuple[Fields, Array]:
        def substep(_: Array, physics: Fields) -> Fields:
            return self._run(mjx.step, physics, ctrl=control)

        return jax.lax.fori_loop(0, self.task.substeps, substep, physics), jnp.zeros_like(skip)

    def _respawn(self, physics: Fields, which: Array, random: Random) -> Fields:
        fresh = jax.tree.map(jnp.zeros_like, physics)
        fresh["qpos"], fresh["qvel"] = self.task.spawn(jnp, random, self.count)
        if self.task.fields:
            fresh = self._run(mjx.forward, fresh)
        return self._replace(which, lambda: fresh, physics)

    def _read(self, physics: Fields) -> Fields:
        return physics

    def _replace(self, which: Array, new: Callable[[], Fields], old: Fields) -> Fields:
        return jax.tree.map(partial(where_rows, jnp, which), new(), old)
