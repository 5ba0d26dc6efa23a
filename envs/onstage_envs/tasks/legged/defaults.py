"""Default observations, randomization and reward scales, and the bundles of options."""

from typing import Any

SENSES = ("gyro", "gravity", "angles", "speeds", "last_action")
PRIVILEGES = ("base_velocity", "foot_contacts", "base_height", "torques")

RANDOMIZE = {
    **dict.fromkeys(("ground_friction", "base_mass", "link_masses", "gain", "damping"), True),
    **dict.fromkeys(("centre_of_mass", "joint_gains", "joint_damping", "joint_armature"), False),
    **dict.fromkeys(("joint_friction", "foot_friction", "motor_strength"), False),
}
COMMANDS, PUSH = {"vx": 0.6, "vy": 0.4, "yaw": 0.7}, 0.4
"""The least with which any robot is tested."""
_PURE_IN_MOVEMENT = ("turn", "strafe", "arc", "slow", "fast", "backward")
PURE_COMMANDS = dict.fromkeys(("straight", *_PURE_IN_MOVEMENT), 0.0)

_ANY_TASK = dict.fromkeys(
    (
        *("height", "pose", "tilt", "vertical_speed", "roll_pitch_rate", "drift", "yaw_rate"),
        *("torque", "torque_rate", "torque_limit", "energy", "action_rate", "action_acceleration"),
        *("joint_speed", "joint_limits", "slip", "feet_landing", "toggle_flat", "alive", "fall"),
    ),
    0.0,
)
_SMOOTHNESS = {"torque": -2e-4, "action_rate": -0.25, "action_acceleration": -0.1, "energy": -2e-3}

JOYSTICK = {
    **_ANY_TASK,
    **_SMOOTHNESS,
    "velocity_tracking": 1.5,
    "yaw_tracking": 0.8,
    "velocity_error": 0.0,
    "yaw_error": 0.0,
    "height": 1.0,
    "air_time": 2.0,
    "swing_phase": 1.0,
    "contact_match": 1.0,
    "vertical_speed": -2.0,
    "roll_pitch_rate": -0.05,
    "tilt": -5.0,
    "pose": -0.5,
    "slip": -0.25,
    "stand_still": -0.5,
    "stand_feet_down": 0.0,
    "flat_pitch": 0.0,
    "fall": -1.0,
}
GETUP = {
    **_ANY_TASK,
    **dict.fromkeys(("upright", "height", "posture", "stillness"), 1.0),
    "rise": 0.0,
    "action_rate": -0.02,
    "torque": -2e-4,
    "joint_speed": -2e-4,
    "joint_limits": -0.5,
    "drift": -0.05,
    "toggle_flat": -0.2,
}
JUMP = {
    **_ANY_TASK,
    **_SMOOTHNESS,
    "apex": 40.0,
    "flight": 10.0,
    "upward_speed": 5.0,
    "crouch": 2.0,
    "height": 1.0,
    "posture": 1.0,
    "tilt": -5.0,
    "drift": -1.0,
    "fall": -1.0,
}

BUNDLES: dict[str, dict[str, Any]] = {
    # Not max_toggle_deg: an untrained policy passes it often, which starves early learning.
    "movement": {
        "latency": 5,
        "encoder": 0.02,
        "symmetry": True,
        "real_pose_ref": True,
        "action_filter": 0.3,
        "orientation_tol_deg": 3.0,
        "pure_commands": dict.fromkeys(_PURE_IN_MOVEMENT, 0.05),
        "no_progress": True,
        "air_time_cap": 0.3,
        "tracking_relative": True,
        # Relative errors are large at first. With a sharper kernel it never learns to set off.
        "tracking_width": (0.4, 0.8),
        "tracking_product": True,
        "tracking_far_weight": 0.4,
        "shaping_tracking_gate": True,
        "rewards": {
            "torque_rate": -2e-4,
            "feet_landing": -0.2,
            "stand_feet_down": -0.25,
            "torque_limit": -0.02,
            "toggle_flat": -1.0,
        },
    },
    "terrain": {
        "height_scan": True,
        "terrain_gate": True,
        "terrain_bias": 0.7,
        "on_base_contact": True,
        "rewards": {"flat_pitch": -2.0},
    },
}
