"""What a MuJoCo task defines, and the settings that put it on a back end."""

import importlib.metadata
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from onstage_envs.env import Env, EnvSettings, Observations
from onstage_protos.errors import InputError, require_extra
from onstage_protos.spaces import Array

Fields = dict[str, Array]
"""Arrays by name, each with a leading env axis."""

_ENVS_FOR_A_GPU = 1024


class Random(Protocol):
    """The part of `numpy.random.Generator` that tasks and policies use. JAX has a stand-in."""

    def uniform(self, low: float, high: float, size: tuple[int, ...]) -> Array: ...

    def standard_normal(self, size: tuple[int, ...]) -> Array: ...


class Outcome(NamedTuple):
    rewards: Fields
    """Named terms, which add up to the step's reward."""
    terminated: Array
    carry: Fields


class Task(ABC):
    """Pure array code over `xp`, which is NumPy or `jax.numpy`.

    `data` holds `qpos`, `qvel` and the MjData fields named in `fields`. `carry` is whatever the
    task keeps from one step to the next.
    """

    model: Any
    substeps: int
    episode_length: int
    fields: tuple[str, ...] = ()

    @abstractmethod
    def spawn(self, xp: Any, random: Random, count: int) -> tuple[Array, Array]:
        """`qpos` and `qvel` for `count` new episodes."""

    @abstractmethod
    def begin(self, xp: Any, data: Fields) -> Fields:
        """The carry at the start of an episode."""

    @abstractmethod
    def judge(self, xp: Any, carry: Fields, data: Fields, action: Array) -> Outcome:
        """Scores the step that `action` took to `data`."""

    @abstractmethod
    def observe(self, xp: Any, data: Fields) -> Observations: ...


class TaskSettings(EnvSettings):
    NOT_ON_MJX: ClassVar[str] = ""
    """Why the task can't run on MJX, if it can't."""

    @abstractmethod
    def task(self) -> Task: ...

    def check(self) -> None:
        if self.backend == "mjx":
            if self.NOT_ON_MJX:
                raise InputError(f"env.backend=mjx can't run {self.id}: {self.NOT_ON_MJX}")
            require_extra("mjx", "env.backend=mjx", "jax", "mujoco.mjx")

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        from onstage_envs.physics.opengl import choose_opengl

        if render:
            choose_opengl()
        self.check()
        suits_a_gpu = count >= _ENVS_FOR_A_GPU and not self.NOT_ON_MJX
        if self.backend == "mjx" or (self.backend == "auto" and suits_a_gpu and jax_has_gpu()):
            from onstage_envs.physics.mjx import MjxEnv

            return MjxEnv(self, count)
        from onstage_envs.physics.cpu import CpuEnv

        return CpuEnv(self, count, threads)


def jax_has_gpu() -> bool:
    """Told without importing JAX, which takes seconds."""
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    return Path("/dev/nvidiactl").exists() and any("cuda" in plugin.name for plugin in plugins)
