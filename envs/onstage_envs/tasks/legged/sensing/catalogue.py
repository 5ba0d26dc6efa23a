"""Everything that can be observed. It imports no physics, so that settings are quick to check."""

from typing import Literal, NamedTuple


class Entry(NamedTuple):
    """Its layout gives both its size and how it changes in a left-right mirror.

    Attributes:
        layout: a sign for each number; or a number for each of the `joints` or `legs`, two for each
            leg's `phases`, or the `scan` or the `map`, whose rows run from right to left.
        noise: the half-width of the uniform noise that the policy sees.
        task: the only one that has this observation. The terrain tasks count as joystick.
    """

    layout: tuple[int, ...] | Literal["joints", "legs", "phases", "scan", "map"]
    noise: float = 0.0
    on_hardware: bool = True
    task: str | None = None


CATALOGUE = {
    "gyro": Entry((-1, 1, -1), noise=0.2),
    "gravity": Entry((1, -1, 1), noise=0.05),
    "angles": Entry("joints", noise=0.01),
    "speeds": Entry("joints", noise=1.5),
    "angle_changes": Entry("joints", noise=0.02),
    "last_action": Entry("joints"),
    "action_before": Entry("joints"),
    "filtered_action": Entry("joints"),
    "command": Entry((1, -1, -1, 1), task="joystick"),
    "gait_phase": Entry("phases", task="joystick"),
    "odometry": Entry((1, -1), task="joystick"),
    "height_map": Entry("map", noise=0.02, task="joystick"),
    "countdown": Entry((1,), task="jump"),
    "jump_now": Entry((1,), task="jump"),
    "base_velocity": Entry((1, -1, 1), on_hardware=False),
    "base_height": Entry((1,), on_hardware=False),
    "foot_contacts": Entry("legs", on_hardware=False),
    "foot_heights": Entry("legs", on_hardware=False),
    "torques": Entry("joints", on_hardware=False),
    "latency": Entry((1,), on_hardware=False),
    "height_scan": Entry("scan", on_hardware=False, task="joystick"),
    "scripted_action": Entry("joints", on_hardware=False, task="joystick"),
    "jump_state": Entry((1, 1, 1), on_hardware=False, task="jump"),
}

NEEDS = {"filtered_action": "action_filter", "latency": "latency", "height_scan": "height_scan"}
"""The option without which an entry does not exist."""
