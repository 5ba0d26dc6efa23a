"""Works around what keeps the well-known suites from running as they are."""

import importlib
import math
import os
import sys
from types import SimpleNamespace
from typing import Any

from onstage_envs.physics.opengl import choose_opengl


def import_dm_control() -> None:
    """It starts OpenGL as it is imported. Only pictures need that, so training goes on without."""
    was_chosen = "MUJOCO_GL" in os.environ
    choose_opengl()
    try:
        importlib.import_module("dm_control._render")
    except Exception:  # Such as an EGL library with no device.
        if was_chosen:
            raise
        os.environ["MUJOCO_GL"] = "disable"


def register_minatar() -> None:
    """Its import registers nothing."""
    minatar = importlib.import_module("minatar.gym")
    if "MinAtar/Breakout-v0" not in minatar.gym.registry:
        minatar.register_envs()


def mend_robotics() -> None:
    """Lets Gymnasium-Robotics 1.4 know a joint's type, if that suite has been imported.

    It compares MuJoCo's enums with NumPy's integers, and in MuJoCo 4 those are never equal.
    """
    if "gymnasium_robotics" not in sys.modules:
        return
    mujoco = importlib.import_module("mujoco")
    helpers: Any = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    joint_types = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    helpers.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": SimpleNamespace(**joint_types)})


def frames_per_second(env: Any) -> float | None:
    """Shimmy's `render_fps` for dm_control is the milliseconds in a step."""
    if _is_dm_controls(env):
        return 1 / env.unwrapped.dt
    return env.metadata.get("render_fps")


def own_time_limit(env: Any) -> int | None:
    """In steps. dm_control keeps its limit to itself."""
    stated = getattr(env.spec, "max_episode_steps", None)
    if stated is None and _is_dm_controls(env):
        hidden = getattr(env.unwrapped, "_step_limit", math.inf)
        return math.ceil(hidden) if math.isfinite(hidden) else None
    return stated


def _is_dm_controls(env: Any) -> bool:
    return type(env.unwrapped).__name__ == "DmControlCompatibilityV0"
