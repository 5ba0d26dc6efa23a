"""A goal env's own reward and termination, for goals other than the one that it set."""

from typing import Any

import numpy as np

from onstage_envs.env import Env
from onstage_envs.realtime.contract import Devices
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.user_code import in_one_line

_STEPS_TO_CHECK = 10_000
_HARMLESS_STEPS, _HARMLESS_SHARE = 2, 0.002
"""Rewards may differ this often, since a goal at the threshold may be rounded across it."""


class GoalRules:
    """Calls the env's `compute_reward`, and its `compute_terminated` if it has one.

    Each call has one pair of goals, since not every env takes a batch, and an empty `info`.
    Goals are [steps, *shape], or one goal for all the steps.
    """

    def __init__(self, env: Env | Devices) -> None:
        names = ("compute_reward", "compute_terminated")
        self._methods = {name: isinstance(env, Env) and env.own_method(name) for name in names}
        if not self._methods["compute_reward"]:
            raise InputError(
                "algo.hindsight needs a simulated env with the method "
                "compute_reward(achieved_goal, desired_goal, info)"
            )
        self._checked = self._mismatches = 0

    def rewards(self, achieved: Array, desired: Array) -> Array:
        return self._call("compute_reward", achieved, desired).astype(np.float32)

    def terminated(self, achieved: Array, desired: Array) -> Array:
        if not self._methods["compute_terminated"]:
            return np.zeros(len(achieved), bool)
        return self._call("compute_terminated", achieved, desired).astype(bool)

    def check(self, achieved: Array, desired: Array, paid: Array) -> None:
        """Raises InputError if the env's step rewards differ from those of its `compute_reward`.

        Real and relabelled steps would then teach two different tasks.
        """
        if self._checked >= _STEPS_TO_CHECK:
            return
        computed = self.rewards(achieved, desired)
        differs = ~np.isclose(computed, paid, rtol=1e-3, atol=1e-4)
        self._checked += len(paid)
        self._mismatches += int(differs.sum())
        if self._mismatches > _HARMLESS_STEPS + _HARMLESS_SHARE * self._checked:
            step = differs.argmax()
            raise InputError(
                f"the env paid {paid[step]:g} for a step for which its compute_reward gives "
                f"{computed[step]:g}. algo.hindsight needs the two to agree: remove "
                "env.action_repeat, and any wrapper that changes rewards or goals"
            )

    def _call(self, name: str, achieved: Array, desired: Array) -> Array:
        method: Any = self._methods[name]
        # Copies, since the env may write into them. A Discrete goal is an int.
        goals = np.array(achieved), np.broadcast_to(desired, achieved.shape).copy()
        pairs = zip(*(each.tolist() if each.ndim == 1 else each for each in goals), strict=True)
        try:
            return np.reshape([method(*pair, {}) for pair in pairs], len(achieved))
        except Exception as error:  # It is the user's code, which may raise anything.
            raise InputError(
                f"algo.hindsight needs {name}(achieved_goal, desired_goal, info) to return one "
                f"number. The call failed with an empty info: {in_one_line(error):.1000}"
            ) from error
