"""The `cpu` back end: MuJoCo's C engine, many simulations to a call."""

import math
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from onstage_envs.env import Step
from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Drive, Fields, Random, Scene
from onstage_envs.physics.task_env import Simulated, State, TaskEnv, where_rows
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

# After these warnings MuJoCo resets the simulation by itself, which would look like a normal step.
_UNSTABLE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)
_FULL = slice(
    int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL) + 1
)


def _stop_profiler() -> None:
    """Stops MuJoCo from timing each stage of a step, which takes up to a sixth of the step.

    The only way to stop it clears all callbacks, so it is left on if the user has set any.
    """
    if not any(getattr(mujoco, name)() for name in dir(mujoco) if name.startswith("get_mjcb_")):
        mujoco.mj_resetCallbacks()


class CpuEnv(TaskEnv):
    xp = np

    def __init__(self, settings: TaskSettings, count: int, threads: int) -> None:
        super().__init__(settings, count)
        _stop_profiler()
        self._threads = threads
        self._contact_forces = "cfrc_ext" in self.task.fields
        self._make_batch()

    def _make_batch(self) -> None:
        model, count = self.task.model, self.count
        self.batch = Batch(model, count, self._threads, persistent=self._contact_forces)
        self._control = self.batch.bind("ctrl")
        self._warnings = self.batch.warning[:, :, 1]
        self._data = {name: self.batch.bind(name) for name in self._field_names}
        if self._contact_forces:
            self._data["cfrc_ext"] = np.zeros((count, model.nbody, 6))
            self._scratch = mujoco.MjData(model)

    def reset(self, seed: int) -> Observations:
        self._random = np.random.default_rng(seed)
        scene = self.task.prepare(seed, self.count)
        if "hfield_data" in scene.shared:  # A batch keeps a read-only copy, so make a new batch.
            self.task.model.hfield_data = scene.shared["hfield_data"]
            self._make_batch()
        for name, values in scene.models.items():
            self.batch.expand(name)[:] = values
        self.state = self._begin(scene, self.batch, self._random)
        return self.state.obs

    def step(self, action: Array) -> Step:
        with np.errstate(all="ignore"):  # Overflow and NaN are handled as divergence.
            self.state, step = self._advance(self.state, action, self._random)
        return step

    def _spawn(self, scene: Scene, physics: Any, random: Random) -> Any:
        return self._respawn(scene, physics, np.ones(self.count, bool), random, {})

    def _simulate(self, state: State, drive: Drive, random: Random) -> Simulated:
        physics = state.physics
        if drive.push is not None:
            self._data["qvel"][:, : drive.push.shape[1]] += drive.push
        ids = (~state.ended).nonzero()[0]
        failed = np.zeros(self.count, bool)
        try:
            if len(ids) and drive.control.ndim == 3:
                physics.rollout(self.task.substeps, drive.control[ids], record=(), ids=ids)
            elif len(ids):
                self._control[:] = drive.control
                physics.step(ids if len(ids) < self.count else None, self.task.substeps)
        except SimulationError as error:
            failed[error.ids] = True
        if self._contact_forces:
            # mj_step leaves these out. A force sensor would have it compute them, but at the start
            # of an RK4 step, where Gymnasium reads them at its end.
            for i in ids.tolist():
                mujoco.mj_rnePostConstraint(self.task.model, physics.get_data(i, self._scratch))
                self._data["cfrc_ext"][i] = self._scratch.cfrc_ext
        if np.count_nonzero(self._warnings):
            failed |= self._warnings[:, _UNSTABLE].any(axis=1)
            if self._warnings[~failed, _FULL].any():
                raise InputError(
                    "MuJoCo dropped contacts or constraints, since the model's memory "
                    f'({self.task.model.narena:,} bytes) is full. Raise <size memory="..."/> in '
                    "its MJCF"
                )
        self._respawn(state.scene, physics, state.ended, random, state.carry)
        return Simulated(physics, failed)

    def _respawn(
        self, scene: Scene, physics: Any, mask: Array, random: Random, last: Fields
    ) -> Any:
        ids = mask.nonzero()[0]
        if len(ids):
            physics.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
            spawned = self.task.spawn(np, random, ids, scene.shared, last)
            self._data["qpos"][ids], self._data["qvel"][ids] = spawned
            self._control[ids] = self.task.holding(spawned[0])
            if self.task.fields:
                physics.forward(ids)
            if self._contact_forces:
                self._data["cfrc_ext"][ids] = 0
        return physics

    def _read(self, physics: Any) -> Fields:
        # Copies, since a task may carry a slice of one into the next step.
        return {name: field.copy() for name, field in self._data.items()}

    def _is_stable(self, fields: Fields, reward: Array, obs: Observations) -> Array:
        """Checks the whole batch first, by sums of squares, which is much faster than by row."""
        qpos, qvel = fields["qpos"], fields["qvel"]
        all_stable = (
            np.vdot(qpos, qpos) <= mujoco.mjMAXVAL**2
            and not np.count_nonzero(np.abs(qvel) > self.task.max_speed)
            and all(math.isfinite(np.vdot(x, x)) for x in (qvel, reward, *obs.values()))
        )
        return np.ones(self.count, bool) if all_stable else super()._is_stable(fields, reward, obs)

    def _replace(self, mask: Array, new: Callable[[], Fields], old: Fields) -> Fields:
        if not np.count_nonzero(mask):
            return old
        return {name: where_rows(np, mask, value, old[name]) for name, value in new().items()}
