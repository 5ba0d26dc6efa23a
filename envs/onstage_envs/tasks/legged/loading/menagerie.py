"""Robots by name, from the `mujoco-menagerie` package. It imports no physics."""

from pathlib import Path

import mujoco_menagerie

from onstage_protos.runtime.errors import InputError

_LEGGED = ("quadruped", "biped", "humanoid")


def names() -> list[str]:
    return [robot.name for robot in mujoco_menagerie.robots() if robot.category in _LEGGED]


def full_name(name: str) -> str | None:
    """`go2` is short for `unitree_go2`."""
    matches = [full for full in names() if f"_{full}".endswith(f"_{name.lower()}")]
    return matches[0] if len(matches) == 1 else None


def scene_of(name: str) -> Path:
    """Downloads the robot the first time."""
    try:
        return mujoco_menagerie.get(name).xml()
    except mujoco_menagerie.MenagerieError as error:
        raise InputError(
            f"fetching it from MuJoCo Menagerie failed: {error}. Without a network, set "
            "MENAGERIE_ROOT to a checkout of Menagerie, or set env.robot to a file"
        ) from None
