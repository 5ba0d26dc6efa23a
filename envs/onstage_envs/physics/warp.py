"""The `warp` back end: MuJoCo Warp, through MJX. It is for NVIDIA GPUs, and is slow on a CPU."""

from functools import cached_property
from typing import Any

import jax
import warp
from mujoco import mjx
from mujoco.mjx.third_party.mujoco_warp import OverflowType

from onstage_envs.physics.capacity import Capacity, estimate_capacity
from onstage_envs.physics.mjx import MjxEnv
from onstage_protos.data.spaces import Array

_BUFFER_FULL = (
    OverflowType.NEFC
    | OverflowType.NJMAX_NNZ
    | OverflowType.BROADPHASE
    | OverflowType.NARROWPHASE
    | OverflowType.CCD
)
_SOLVER_STOPPED = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS
_FAILED = OverflowType.ALL & ~_BUFFER_FULL & ~_SOLVER_STOPPED
"""A blow-up, or a limit that is compiled into Warp."""


class WarpEnv(MjxEnv):
    backend = "warp"

    @cached_property
    def capacity(self) -> Capacity:
        return estimate_capacity(self.task.model)

    def _double_capacity(self) -> str:
        self.capacity = self.capacity.doubled()
        return f"{self.capacity.contacts} contacts and {self.capacity.constraints} constraints"

    def _to_device(self, model: Any) -> tuple[Any, Any]:
        warp.config.log_level = warp.LOG_WARNING
        contacts, constraints = self.capacity
        blank = mjx.make_data(model, impl="warp", naconmax=contacts * self.count, njmax=constraints)
        # Unstaged, Warp keeps a CUDA graph for each of up to 32 sets of buffers that JAX hands it.
        modes = warp.JaxCallableGraphMode
        mode = modes.NONE if jax.default_backend() == "cpu" else modes.WARP_STAGED
        on_device = mjx.put_model(model, impl="warp", graph_mode=mode)
        # Warp would print a warning for each env and step. The overflow flags are read instead.
        return on_device.tree_replace({"opt._impl.warn_overflow": 0}), blank

    @staticmethod
    def _sense(model: Any, data: Any) -> Any:
        return mjx.forward(model, data)  # Warp does not offer all its stages one by one.

    def _failed_and_overflowed(self, data: Any) -> tuple[Array, Array]:
        flags = data._impl.overflow
        return flags & int(_FAILED) != 0, flags & int(_BUFFER_FULL) != 0
