"""Everything that can be observed. It imports no physics, so that settings are quick to check."""

from typing import Literal, NamedTuple

Mirror = tuple[int, ...] | Literal["joints", "legs", "across"]
"""How an observation changes in a left-right mirror.

A tuple gives a sign for each number. "joints" swaps the left and right legs' joints, "legs" swaps
left and right within each group of four, and "across" reverses each row of five.
"""


class Entry(NamedTuple):
    size: int
    mirror: Mirror
    noise: float = 0.0
    """The half-width of the uniform noise that the policy sees."""
    on_hardware: bool = True
    task: str | None = None
    """The only task that has this observation. The terrain tasks count as joystick."""


CATALOGUE = {
    "gyro": Entry(3, (-1, 1, -1), noise=0.2),
    "gravity": Entry(3, (1, -1, 1), noise=0.05),
    "angles": Entry(12, "joints", noise=0.01),
    "speeds": Entry(12, "joints", noise=1.5),
    "last_action": Entry(12, "joints"),
    "filtered_action": Entry(12, "joints"),
    "command": Entry(4, (1, -1, -1, 1), task="joystick"),
    "gait_phase": Entry(8, "legs", task="joystick"),
    "countdown": Entry(1, (1,), task="jump"),
    "jump_now": Entry(1, (1,), task="jump"),
    "base_velocity": Entry(3, (1, -1, 1), on_hardware=False),
    "base_height": Entry(1, (1,), on_hardware=False),
    "foot_contacts": Entry(4, "legs", on_hardware=False),
    "foot_heights": Entry(4, "legs", on_hardware=False),
    "torques": Entry(12, "joints", on_hardware=False),
    "latency": Entry(1, (1,), on_hardware=False),
    "height_scan": Entry(25, "across", on_hardware=False, task="joystick"),
    "jump_state": Entry(3, (1, 1, 1), on_hardware=False, task="jump"),
}

NEEDS = {"filtered_action": "action_filter", "latency": "latency", "height_scan": "height_scan"}
"""The option without which an entry does not exist."""
