"""The `warp` back end: MuJoCo Warp, through MJX. It needs an NVIDIA GPU."""

from typing import Any

import warp
from mujoco import mjx

from onstage_envs.physics.mjx import MjxEnv

_CONTACTS_PER_ENV, _CONSTRAINTS_PER_ENV = 32, 1024


class WarpEnv(MjxEnv):
    backend = "warp"

    @staticmethod
    def _sense(model: Any, data: Any) -> Any:
        return mjx.forward(model, data)  # Warp does not offer its stages one by one.

    def _put(self, model: Any) -> tuple[Any, Any]:
        warp.config.log_level = warp.LOG_WARNING
        contacts = _CONTACTS_PER_ENV * self.count
        blank = mjx.make_data(model, impl="warp", naconmax=contacts, njmax=_CONSTRAINTS_PER_ENV)
        # Otherwise Warp keeps a CUDA graph for each of up to 32 sets of buffers that JAX hands it.
        once = warp.JaxCallableGraphMode.WARP_STAGED
        return mjx.put_model(model, impl="warp", graph_mode=once), blank
