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
from onstage_envs.physics.task import Drive, Fields, Random, Scene, TaskSettings
from onstage_envs.physics.task_env import State, TaskEnv, where_rows
from onstage_protos.folders import cache_folder
from onstage_protos.spaces import Array

with contextlib.redirect_stdout(io.StringIO()):  # It prints that Warp is not installed.
    from mujoco import mjx


def _firmly_typed(tree: Any) -> Any:
    """An array made from Python's numbers has a weak type, and losing that would compile again."""
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), tree)


class MjxEnv(TaskEnv, JaxEnv):
    xp = jnp
    backend = "mjx"

    def __init__(self, settings: TaskSettings, count: int) -> None:
        # Other actors, and the learner, may share the GPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "jax"))
        # A GPU's default keeps 10 bits, which is too few for a solver or a log-probability.
        jax.config.update("jax_default_matmul_precision", "highest")
        super().__init__(settings, count)
        # In float32 the solver never meets a tolerance meant for float64, and would run all its
        # iterations at every step: five times slower, for the same answer.
        options = self.task.model.opt
        options.tolerance = max(options.tolerance, 1e-5)
        options.iterations = min(options.iterations, 10)
        options.ls_iterations = min(options.ls_iterations, 12)
        self._model, self._blank = self._put(self.task.model)
        self._jitted_begin, self._jitted_advance = jax.jit(self._first), jax.jit(self.advance)

    def _put(self, model: Any) -> tuple[Any, Any]:
        """The model and a blank simulation, on the device."""
        return mjx.put_model(model), mjx.make_data(model)

    @staticmethod
    def _sense(model: Any, data: Any) -> Any:
        """All envs pay for it at every step, so it leaves out contacts, forces and sensors."""
        for stage in (mjx.kinematics, mjx.com_pos, mjx.com_vel):
            data = stage(model, data)
        return data

    def initial(self, seed: int) -> tuple[State, Observations]:
        state = self._jitted_begin(self.task.prepare(seed, self.count), key_from(seed))
        return state, state.obs

    def _first(self, scene: Scene, key: Array) -> State:
        # The arrays that carry a simulation from step to step; MJX computes the rest from them.
        names = (*self._field_names, "act", "qacc_warmstart", "time")
        blank = {name: getattr(self._blank, name) for name in names}
        physics = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.count, *x.shape)), blank)
        return _firmly_typed(self._begin(scene, physics, JaxRandom(key)))

    def advance(self, state: State, action: Array, key: Array) -> tuple[State, Step]:
        return _firmly_typed(self._advance(state, action, JaxRandom(key)))

    def reset(self, seed: int) -> Observations:
        self._key = jax.random.fold_in(key_from(seed), 1)
        self.state, obs = self.initial(seed)
        return jax.device_get(obs)

    def step(self, action: Array) -> Step:
        self._key, key = jax.random.split(self._key)
        self.state, step = self._jitted_advance(self.state, action, key)
        return jax.device_get(step)

    def _run(
        self, function: Callable[..., Any], scene: Scene, physics: Fields, ctrl: Array
    ) -> Fields:
        """Applies an MJX function to every simulation."""

        common = self._model
        if "hfield_data" in scene.shared:
            # Never by env: Warp would have them all collide with the first one's, and say nothing.
            common = common.replace(hfield_data=scene.shared["hfield_data"])

        def one(model: Fields, own: Fields) -> Fields:
            data = function(common.replace(**model), self._blank.replace(**own))
            return {name: getattr(data, name) for name in physics}

        return jax.vmap(one)(scene.models, {**physics, "ctrl": ctrl})

    def _simulate(
        self, scene: Scene, physics: Fields, drive: Drive, skip: Array
    ) -> tuple[Fields, Array]:
        def substep(i: Array, physics: Fields) -> Fields:
            control = drive.control[:, i] if drive.control.ndim == 3 else drive.control
            return self._run(mjx.step, scene, physics, control)

        scene = scene._replace(models=scene.models | self.task.surroundings(jnp, physics["qpos"]))
        if drive.push is not None:
            physics = physics | {
                "qvel": physics["qvel"].at[:, : drive.push.shape[1]].add(drive.push)
            }
        return jax.lax.fori_loop(0, self.task.substeps, substep, physics), jnp.zeros_like(skip)

    def _respawn(
        self, scene: Scene, physics: Fields, which: Array, random: Random, last: Fields
    ) -> Fields:
        fresh = jax.tree.map(jnp.zeros_like, physics)
        envs = jnp.arange(self.count)
        fresh["qpos"], fresh["qvel"] = self.task.spawn(jnp, random, envs, scene.shared, last)
        if self.task.fields:
            control = jnp.zeros((self.count, self.task.model.nu)) + self.task.holding(fresh["qpos"])
            sensed = self._run(self._sense, scene, fresh, control)
            fresh |= {name: sensed[name] for name in self.task.fields}
        return self._replace(which, lambda: fresh, physics)

    def _read(self, physics: Fields) -> Fields:
        return physics

    def _replace(self, which: Array, new: Callable[[], Fields], old: Fields) -> Fields:
        return jax.tree.map(partial(where_rows, jnp, which), new(), old)
