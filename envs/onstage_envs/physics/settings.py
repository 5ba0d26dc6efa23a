"""The `env` section of a MuJoCo task, which chooses the task's back end."""

import importlib.util
from abc import abstractmethod
from typing import ClassVar

from onstage_envs.env import ON_JAX, Env, EnvSettings
from onstage_envs.physics.gpu import jax_has_gpu
from onstage_envs.physics.task import Task
from onstage_envs.registry import find_builder
from onstage_protos.runtime.errors import InputError, require_extra

ENVS_FOR_A_GPU = 1024
"""With fewer envs, `env.backend=auto` stays on the CPU."""


class TaskSettings(EnvSettings):
    NOT_ON_MJX: ClassVar[str] = ""
    """Why the task can't run on MJX, if it can't."""

    @abstractmethod
    def task(self, count: int = 1) -> Task: ...

    def first_limit(self) -> int | None:
        """The time limit of the first episode, if episodes start short and grow to full length."""
        return None

    def is_built_in(self) -> bool:
        """Whether its model is one of Onstage's own, which are known to compile for a GPU."""
        return True

    def check(self) -> None:
        if self.backend in ON_JAX:
            chosen = f"env.backend={self.backend}"
            if self.NOT_ON_MJX:
                raise InputError(f"{chosen} can't run {self.id}: {self.NOT_ON_MJX}")
            also = ["warp"] if self.backend == "warp" else []
            require_extra(self.backend, chosen, "jax", "mujoco.mjx", *also)

    def choose_backend(self, count: int) -> str:
        if self.backend != "auto":
            return self.backend
        on_gpu = self.gpu_backend() if count >= ENVS_FOR_A_GPU else None
        return on_gpu if on_gpu and jax_has_gpu() else "cpu"

    def gpu_backend(self) -> str | None:
        if self.NOT_ON_MJX:
            return None
        return "warp" if importlib.util.find_spec("warp") else "mjx"

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        if render:
            from onstage_envs.physics.opengl import choose_opengl

            choose_opengl()
        self.check()
        settings = self.model_copy(update={"backend": self.choose_backend(count)})
        backend = find_builder(settings.backend)
        if settings.backend in ON_JAX:
            return backend(settings, count)
        return backend(settings, count, threads)
