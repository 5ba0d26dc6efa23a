"""The `mjx` back end: MuJoCo in JAX."""

import contextlib
import copy
import io
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from onstage_envs.env import Step
from onstage_envs.physics.jax_random import JaxRandom, key_from
from onstage_envs.physics.jitted import JittedEnv, configure_jax, without_weak_types
from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Drive, Fields, Random, Scene
from onstage_envs.physics.task_env import Simulated, State, TaskEnv, where_rows
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array

with contextlib.redirect_stdout(io.StringIO()):  # It prints that Warp is not installed.
    from mujoco import mjx

log = logging.getLogger("onstage.env")

_CARRIED = ("qpos", "qvel", "act", "qacc_warmstart", "time")
"""The arrays that carry a simulation from step to step. MJX computes the rest from them."""


class MjxEnv(TaskEnv, JittedEnv):
    xp = jnp
    backend = "mjx"

    def __init__(self, settings: TaskSettings, count: int) -> None:
        configure_jax()
        super().__init__(settings, count)
        self.task.model = copy.copy(self.task.model)  # A task's class may share it among envs.
        # In float32 the solver never meets a tolerance meant for float64, and would run all its
        # iterations at every step: five times slower, for the same answer.
        options = self.task.model.opt
        options.tolerance = max(options.tolerance, 1e-5)
        options.iterations = min(options.iterations, 10)
        options.ls_iterations = min(options.ls_iterations, 12)
        self._load()

    def _load(self) -> None:
        self._model, self._blank = self._to_device(self.task.model)
        # JAX keeps its traces by function, and each `partial` is a new one.
        self._jitted_begin = jax.jit(partial(self._initial_state))
        self._jitted_advance = jax.jit(partial(self.advance))

    def _to_device(self, model: Any) -> tuple[Any, Any]:
        """The model and a blank simulation, on the device."""
        return mjx.put_model(model), mjx.make_data(model)

    @staticmethod
    def _sense(model: Any, data: Any) -> Any:
        """Computes kinematics only, since the rest would take as long to compile as a step."""
        for stage in (mjx.kinematics, mjx.com_pos, mjx.com_vel):
            data = stage(model, data)
        return data

    def _contact_limit(self) -> Any:
        """A view of the model's `max_contact_points`, past which MJX keeps only the deepest."""
        model = self.task.model
        number = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, "max_contact_points")
        return model.numeric(number).data if number >= 0 else None

    def _failed_and_overflowed(self, data: Any) -> tuple[Array, Array]:
        """For one simulation: whether its step failed, and whether its contact buffer is full."""
        failed = ~(jnp.abs(data.qacc).max() <= mujoco.mjMAXVAL)
        limit, contacts = self._contact_limit(), data._impl.contact
        if limit is None or not 0 < limit[0] <= len(contacts.dist):
            return failed, jnp.zeros((), bool)
        return failed, (contacts.dist < contacts.includemargin).sum() >= limit[0]

    def _double_capacity(self) -> str:
        """Doubles the contact buffer, and describes the new size for the log."""
        limit = self._contact_limit()
        limit *= 2
        return f"{limit[0]:g} contacts"

    def grow_to_fit(self, state: State) -> bool:
        if not state.overflowed:
            return False
        log.info(
            "The %s back end ran out of room for contacts or constraints. It repeats the affected "
            "steps with %s for each env.",
            self.backend,
            self._double_capacity(),
        )
        self._load()
        return True

    def initial(self, seed: int) -> tuple[State, Observations]:
        state = self._jitted_begin(self.task.prepare(seed, self.count), key_from(seed))
        return state, state.obs

    def _initial_state(self, scene: Scene, key: Array) -> State:
        blank = {name: getattr(self._blank, name) for name in (*_CARRIED, *self._field_names)}
        physics = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.count, *x.shape)), blank)
        return without_weak_types(self._begin(scene, physics, JaxRandom(key)))

    def advance(self, state: State, action: Array, key: Array) -> tuple[State, Step]:
        return without_weak_types(self._advance(state, action, JaxRandom(key)))

    def _run(
        self, function: Callable[..., Any], scene: Scene, physics: Fields, ctrl: Array
    ) -> Simulated:
        """Applies an MJX function to every simulation. Here `overflowed` has an env axis too."""
        common = self._model
        if "hfield_data" in scene.shared:
            # Never per env: Warp would silently collide every env with the first env's heightfield.
            common = common.replace(hfield_data=scene.shared["hfield_data"])

        def run_one(model: Fields, state: Fields) -> Simulated:
            data = function(common.replace(**model), self._blank.replace(**state))
            return Simulated(
                {name: getattr(data, name) for name in physics}, *self._failed_and_overflowed(data)
            )

        # Pass in no other field: Warp needs the positions of fixed geoms from the blank data.
        carried = {name: physics[name] for name in _CARRIED}
        return jax.vmap(run_one)(scene.models, carried | {"ctrl": ctrl})

    def _spawn(self, scene: Scene, physics: Fields, random: Random) -> Fields:
        return self._sensed(scene, self._fresh(scene, physics, random, {}))

    def _simulate(self, state: State, drive: Drive, random: Random) -> Simulated:
        """A step computes the task's fields from the state that it begins in.

        So an env that has ended takes each substep from its new episode's first state, and is put
        back there afterwards. That gives it its fields, with no second pass over all the envs.
        """
        scene, physics, ended = state.scene, state.physics, state.ended
        fresh = self._fresh(scene, physics, random, state.carry)
        if drive.push is not None:
            pushed = physics["qvel"].at[:, : drive.push.shape[1]].add(drive.push)
            physics = physics | {"qvel": pushed}

        def restarted(physics: Fields) -> Fields:
            return physics | {n: where_rows(jnp, ended, fresh[n], physics[n]) for n in _CARRIED}

        physics, holding = restarted(physics), self._holding(fresh)
        scene = scene._replace(models=scene.models | self.task.surroundings(jnp, physics["qpos"]))

        def substep(i: Array, last: Simulated) -> Simulated:
            control = drive.control[:, i] if drive.control.ndim == 3 else drive.control
            control = where_rows(jnp, ended, holding, control)
            physics, failed, overflowed = self._run(mjx.step, scene, last.physics, control)
            failed |= last.failed | ~jnp.isfinite(control).all(axis=1)
            return Simulated(
                restarted(physics), failed, last.overflowed | (overflowed & ~ended & ~failed).any()
            )

        first = Simulated(physics, jnp.zeros_like(ended), jnp.zeros((), bool))
        result = jax.lax.fori_loop(0, self.task.substeps, substep, first)
        if self.task.model.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4:
            return result
        # Its fields are of a later stage than the first.
        sensed = partial(self._sensed, scene, fresh)
        return result._replace(physics=self._replace(ended, sensed, result.physics))

    def _fresh(self, scene: Scene, physics: Fields, random: Random, last: Fields) -> Fields:
        """The first state of a new episode, for every env. The task's fields are still zero."""
        qpos, qvel = self.task.spawn(jnp, random, jnp.arange(self.count), scene.shared, last)
        return jax.tree.map(jnp.zeros_like, physics) | {"qpos": qpos, "qvel": qvel}

    def _holding(self, fresh: Fields) -> Array:
        return jnp.zeros((self.count, self.task.model.nu)) + self.task.holding(fresh["qpos"])

    def _sensed(self, scene: Scene, fresh: Fields) -> Fields:
        if not self.task.fields:
            return fresh
        sensed = self._run(self._sense, scene, fresh, self._holding(fresh)).physics
        return fresh | {name: sensed[name] for name in self.task.fields}

    def _read(self, physics: Fields) -> Fields:
        return physics

    def _replace(self, mask: Array, new: Callable[[], Fields], old: Fields) -> Fields:
        return jax.tree.map(partial(where_rows, jnp, mask), new(), old)
