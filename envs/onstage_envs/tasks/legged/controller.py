"""What a robot's control loop needs besides the network. The policy carries it."""

from typing import Any

import numpy as np

from onstage_envs.tasks.legged.loading.motors import Motor
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.sensing.observer import Observer
from onstage_envs.tasks.legged.settings import CONTROL_STEP, FINE_STEP, LeggedSettings
from onstage_protos.data.specs import TRAINED_WITH


def rounded(values: Any) -> Any:
    return (np.round(values, 4) + 0.0).tolist()  # Adding zero turns -0.0 into 0.0.


def _gains(motors: list[Motor]) -> dict[str, Any]:
    keys = ("kp", "kd", "max_torque", "joint_damping", "armature")
    return {key: rounded([getattr(motor, key) for motor in motors]) for key in keys}


def describe_controller(
    robot: Robot, settings: LeggedSettings, observer: Observer, targets_from: str
) -> dict[str, Any]:
    parts, driven = robot.parts, robot.parts.names.driven
    held = [name for name in parts.names.upper_body if name not in driven]
    fixed_delay = CONTROL_STEP * settings.action_delay
    delays = (0, FINE_STEP * settings.latency) if settings.latency else (fixed_delay, fixed_delay)
    return {
        "task": settings.FAMILY,
        "control_hz": round(1 / CONTROL_STEP),
        "observations": [list(each) for each in zip(observer.names, observer.sizes, strict=True)],
        "joints": driven,
        "joint_limits": rounded(np.stack([robot.low, robot.high], axis=1)),
        **_gains([parts.motors[name] for name in driven]),
        "home_pose": rounded(robot.home),
        "targets_from": targets_from,
        "stance_heights": rounded(robot.stances.heights),
        "stance_poses": rounded(robot.stances.targets),
        "action_scale": rounded(robot.action_scale),
        "action_filter": settings.action_filter,
        "held": {
            "joints": held,
            "pose": rounded([parts.angle(name) for name in held]),
            **_gains([parts.motors[name] for name in held]),
        },
        TRAINED_WITH: {"delay": rounded(delays)},
    }
