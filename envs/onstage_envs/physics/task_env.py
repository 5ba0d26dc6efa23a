"""A task's episodes on any back end: resets, the time limit and the divergence guard."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.env import Env, Step
from onstage_envs.physics.camera import Camera
from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Drive, Fields, Random, Scene
from onstage_protos.data.levels import Levels
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import EnvSpec

_MAX_TIME_LIMIT = 2**30
"""Steps are counted in int32."""


def silence_mujoco() -> None:
    """Turns off MuJoCo's warnings and log file. Serious warnings are handled as divergence."""
    log_config = mujoco.MjLogConfig.get()
    log_config.logto_console = log_config.logto_file = False
    log_config.set()


class State(NamedTuple):
    scene: Scene
    physics: Any
    carry: Fields
    obs: Observations
    age: Array
    ended: Array
    limit: Array
    """This episode's time limit. An episode with less than the full limit counts as practice."""
    overflowed: Array
    """Whether any step so far has dropped contacts or constraints for lack of room."""


class Simulated(NamedTuple):
    physics: Any
    failed: Array
    """[envs]: whether the engine itself reported that the step failed."""
    overflowed: Array = False


class TaskEnv(Env):
    """Back ends supply `xp` and the physics, which may be updated in place or replaced."""

    xp: Any
    state: State

    def __init__(self, settings: TaskSettings, count: int) -> None:
        silence_mujoco()
        self.task = task = settings.task(count)
        self.count = count
        self.episode_length = settings.episode_length or task.episode_length
        self._time_limit = min(self.episode_length, _MAX_TIME_LIMIT)
        self.steps_per_second = 1 / (task.model.opt.timestep * task.substeps)
        self._first_limit = settings.first_limit()
        self._field_names = ("qpos", "qvel", *task.fields)
        self._camera: Camera | None = None

        blank, random = mujoco.MjData(task.model), np.random.default_rng(0)
        data = task.sense(np, {name: getattr(blank, name)[None] for name in self._field_names})
        obs = task.observe(np, random, task.begin(np, random, data), data)
        low, high = task.action_bounds()
        self.spec = EnvSpec(
            observations={name: Space(kind="box", shape=x.shape[1:]) for name, x in obs.items()},
            action=Space(kind="box", shape=(len(low),), low=low, high=high),
            controller=task.controller(),
            mirrors=task.mirrors(),
            script_at=task.script_at(),
            levels=task.level_space,
        )

    @property
    def level_slots(self) -> int:
        return self.task.level_slots

    def set_levels(self, levels: Levels) -> None:
        self.task.set_levels(levels)

    @abstractmethod
    def _spawn(self, scene: Scene, physics: Any, random: Random) -> Any:
        """Begins every env's first episode."""

    @abstractmethod
    def _simulate(self, state: State, drive: Drive, random: Random) -> Simulated:
        """Simulates one control step. The envs that have ended begin a new episode instead."""

    @abstractmethod
    def _read(self, physics: Any) -> Fields: ...

    @abstractmethod
    def _replace(self, mask: Array, new: Callable[[], Fields], old: Fields) -> Fields:
        """`new()` for the envs in `mask`, and `old` for the rest."""

    def _begin(self, scene: Scene, physics: Any, random: Random) -> State:
        xp = self.xp
        physics = self._spawn(scene, physics, random)
        data = self.task.sense(xp, scene.shared | self._read(physics))
        carry = self.task.begin(xp, random, data)
        limit = np.full(self.count, self._time_limit)
        if self.task.stagger:
            limit -= np.arange(self.count) * self._time_limit // self.count
        if self._first_limit:
            limit = np.minimum(limit, self._first_limit)
        limit = xp.asarray(limit, xp.int32)
        age, ended = xp.zeros(self.count, xp.int32), xp.zeros(self.count, bool)
        obs = self._observe(random, carry, data)
        return State(scene, physics, carry, obs, age, ended, limit, xp.zeros((), bool))

    def _advance(self, state: State, action: Array, random: Random) -> tuple[State, Step]:
        xp, task, resetting = self.xp, self.task, state.ended
        drive = task.act(xp, random, state.carry, action)
        physics, failed, overflowed = self._simulate(state, drive, random)
        fields = self._read(physics)
        data = task.sense(xp, state.scene.shared | fields)
        reward, terminated, new_carry, truncated = task.judge(
            xp, random, drive.carry, data, drive.action
        )
        carry = drive.carry if new_carry is None else new_carry
        carry = self._replace(resetting, lambda: task.begin(xp, random, data), carry)
        obs = self._observe(random, carry, data)

        reward = xp.asarray(reward, xp.float32)
        stable = self._is_stable(fields, reward, obs) & ~failed
        valid = ~resetting
        diverged = valid & ~stable
        obs = self._replace(diverged, lambda: state.obs, obs)
        carry = self._replace(diverged, lambda: state.carry, carry)
        reward = xp.where(valid & stable, reward, 0)

        age = (state.age + 1) * valid
        terminated = (terminated & valid) | diverged
        metrics = task.figures(xp, carry, diverged)
        limit = state.limit
        if task.stagger or self._first_limit:
            # Each episode is 10% longer than the last, rounded up. A stagger lasts one episode.
            longer = limit + (limit + 9) // 10 if self._first_limit else self._time_limit
            limit = xp.where(resetting, xp.minimum(longer, self._time_limit), limit)
            metrics["practice"] = limit < self._time_limit
        truncated = (age >= limit) | (truncated & valid & ~terminated)
        step = Step(obs, reward, terminated, truncated, valid, diverged, metrics)
        ended = terminated | truncated
        overflowed = state.overflowed | overflowed
        return State(state.scene, physics, carry, obs, age, ended, limit, overflowed), step

    def _is_stable(self, fields: Fields, reward: Array, obs: Observations) -> Array:
        """[envs]: whether the physics is in bounds, and the reward and observations are finite.

        A NaN in the physics fails the comparison with its bound.
        """
        xp = self.xp
        stable = xp.abs(fields["qvel"]).max(axis=1) <= self.task.max_speed
        stable &= xp.abs(fields["qpos"]).max(axis=1) <= mujoco.mjMAXVAL
        stable &= xp.isfinite(reward)
        for group in obs.values():
            stable &= xp.isfinite(group).all(axis=1)
        return stable

    def _observe(self, random: Random, carry: Fields, data: Any) -> Observations:
        groups = self.task.observe(self.xp, random, carry, data)
        return {name: group.astype(self.xp.float32) for name, group in groups.items()}

    def qpos(self) -> Array:
        return np.asarray(self._read(self.state.physics)["qpos"])

    def render(self) -> Array:
        model = self.task.filmed(self.state.carry)
        if self._camera is None or self._camera.subject is not model:
            self.close()
            self._camera = Camera(model, self.task.view)
        return self._camera.picture(self.qpos()[0])

    def close(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None


def where_rows(xp: Any, mask: Array, new: Array, old: Array) -> Array:
    return xp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)
