"""The `warp` back end: MuJoCo Warp, through MJX. It needs an NVIDIA GPU."""

from typing import Any

from onstage_envs.physics.mjx import MjxEnv

_CONTACTS_PER_ENV, _CONSTRAINTS_PER_ENV = 32, 256
_CACHED_GRAPHS = 4


class WarpEnv(MjxEnv):
    backend = "warp"

    @staticmethod
    def _sense(model: Any, data: Any) -> Any:
        from mujoco import mjx

        return mjx.forward(model, data)

    def _put(self, model: Any) -> tuple[Any, Any]:
        import warp
        from mujoco import mjx

        warp.config.quiet = True
        contacts = _CONTACTS_PER_ENV * self.count
        blank = mjx.make_data(model, impl="warp", naconmax=contacts, njmax=_CONSTRAINTS_PER_ENV)
        return mjx.put_model(model, impl="warp"), blank
