"""What Onstage made of a robot's file, for a person to check before training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from onstage_envs.physics.camera import Camera
from onstage_envs.physics.task import View
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.task import LeggedTask
from onstage_protos.data.specs import TRAINED_WITH

_COLUMNS = ("home", "low", "high", "kp", "kd", "max_torque", "armature", "action_scale")
_AZIMUTHS = (135, 90, 180)
"""From the front right, from the right, and from the front."""


def facts(task: LeggedTask) -> dict[str, Any]:
    robot, controller = task.robot, task.controller()
    parts, model = robot.parts, robot.parts.model
    legs = {
        leg.name: {
            "joints": joints,
            "foot": model.body(foot.link).name,
            "spheres": len(foot.centres),
        }
        for leg, joints, foot in zip(parts.legs, parts.names.legs, parts.feet, strict=True)
    }
    assumed = {key for motor in parts.motors.values() for key in motor.assumed}
    return {
        "base": parts.base_name,
        "mass": round(parts.mass, 3),
        "leg_length": round(robot.leg_length, 3),
        "height": round(float(robot.usual_pose[2]), 4),
        "pose_from": robot.pose_source,
        "keyframe": parts.keyframe,
        "fall_height": round(robot.fall_height, 3),
        "scales": robot.scales._asdict(),
        "legs": legs,
        "symmetric": robot.is_symmetric,
        "self_collisions": [[name.removesuffix(" bone") for name in pair] for pair in robot.pairs],
        "substeps": robot.substeps,
        "assumed": sorted(assumed),
        "missing_meshes": parts.missing_meshes,
        "controller": controller,
    }


def as_lines(facts: dict[str, Any]) -> Iterator[str]:
    controller, legs = facts["controller"], facts["legs"]
    sides = "mirror each other" if facts["symmetric"] else "differ"
    length, source = facts["leg_length"], _pose_source(facts["pose_from"], facts["keyframe"])
    yield f"{facts['mass']:.1f} kg, with {len(legs)} legs of {length:.3f} m. Its sides {sides}."
    yield f"It stands {facts['height']:.3f} m high, in a pose from {source}."
    yield ""
    yield from _table([["base", facts["base"]], *map(_leg_row, legs.items())], numbers=False)
    yield ""
    yield from _table([["joint", *_COLUMNS], *_joint_rows(controller)], numbers=True)
    yield ""
    yield from _table(list(_task_rows(facts)), numbers=False)
    if facts["assumed"]:
        settings = ", ".join(f"env.{key}" for key in facts["assumed"])
        yield (
            f"\nThese values are not in the file, so Onstage guessed: {settings}. "
            "Set them to your robot's real values."
        )
    if missing := facts["missing_meshes"]:
        yield f"\nThese meshes are missing, so they do not collide: {', '.join(missing):.300}"


def _pose_source(source: str, keyframe: str | None) -> str:
    if source == "search":
        return "a search" + (f": it can't walk in the keyframe '{keyframe}'" if keyframe else "")
    return f"the keyframe '{keyframe}'" if source == "keyframe" else source


def _leg_row(named: tuple[str, dict[str, Any]]) -> list[str]:
    name, leg = named
    kind = "a point foot" if leg["spheres"] == 1 else "a flat foot"
    return [f"{name} leg", f"{len(leg['joints'])} motors, and {kind} on {leg['foot']}"]


def _joint_rows(controller: dict[str, Any]) -> Iterator[list[str]]:
    low, high = np.transpose(controller["joint_limits"])
    driven = controller | {"home": controller["home_pose"], "low": low, "high": high}
    held = controller["held"] | {"home": controller["held"]["pose"]}
    for group, note in ((driven, ""), (held, " (held)")):
        for i, name in enumerate(group["joints"]):
            yield [name + note, *(f"{group[k][i]:.3g}" if k in group else "" for k in _COLUMNS)]


def _task_rows(facts: dict[str, Any]) -> Iterator[list[str]]:
    controller = facts["controller"]
    heights, trained = controller["stance_heights"], controller[TRAINED_WITH]
    yield [
        "heights",
        f"{heights[0]:.3f} to {heights[-1]:.3f} m; below {facts['fall_height']} m is a fall",
    ]
    if "gait_clock" in controller:
        for key, unit in (("vx", "m/s"), ("vy", "m/s"), ("yaw", "rad/s")):
            low, high = trained[key]
            yield [key, f"{low:.2f} to {high:.2f} {unit}"]
        yield ["push", f"{trained['push']:.2f} m/s"]
        yield ["gait", "{:.2f} to {:.2f} Hz".format(*controller["gait_clock"]["hz"])]
    yield [
        "scales",
        "size {size:g}, length {length:g}, torque {torque:g}".format(**facts["scales"]),
    ]
    yield ["self-collision", f"{len(facts['self_collisions'])} pairs of links"]
    yield ["physics", f"{facts['substeps']} steps in each 20 ms of training"]


def _table(rows: list[list[str]], numbers: bool) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        align = str.rjust if numbers else str.ljust
        yield "  ".join([first.ljust(widths[0]), *map(align, rest, widths[1:])]).rstrip()


def draw(robot: Robot) -> Image.Image:
    """The robot in its standing pose, from three sides."""
    model, height, pictures = robot.model_to_draw(), robot.usual_pose[2], []
    is_tall = robot.legs == 2
    distance, aim = 2.8 * max(robot.leg_length, height), (0.9 if is_tall else 0.6) * height
    for azimuth in _AZIMUTHS:
        camera = Camera(model, View(distance, aim, azimuth, shadows=True))
        picture = camera.picture(robot.usual_pose)
        camera.close()
        margin = picture.shape[1] // 8
        pictures.append(picture[:, margin:-margin])
    return Image.fromarray(np.concatenate(pictures, axis=1))
