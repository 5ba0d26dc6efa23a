"""What the joystick asks for: forward, sideways and turning speeds, and a height."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Random
from onstage_envs.tasks.quadruped.settings import JoystickSettings
from onstage_protos.data.spaces import Array

_FULL_RANGE = None
PURE: dict[str, tuple[Any, ...]] = {
    "turn": ((0, 0), (0, 0), _FULL_RANGE),
    "strafe": ((0, 0), _FULL_RANGE, (0, 0)),
    "arc": ((0.3, 0.8), (0, 0), _FULL_RANGE),
    "slow": ((0.1, 0.35), (0, 0), (0, 0)),
    "fast": ((0.8, 1.2), (0, 0), (0, 0)),
    "backward": ((-0.8, -0.2), (0, 0), (0, 0)),
}
"""The ranges of the forward, sideways and turning speeds. `_FULL_RANGE` is the settings' range."""

MEASURED_SPEED, MEASURED_HEIGHT = 0.5, 0.15
"""The one command with which terrain is scored."""

_AHEAD = ((0.3, 0.7), (0, 0), (0, 0))


class Commands:
    """Draws a kind of command, and then a command uniformly from that kind's ranges."""

    def __init__(self, settings: JoystickSettings, height: tuple[float, float]) -> None:
        """`height` is the range of commanded heights, in m."""
        box = (settings.vx, settings.vy, settings.yaw)
        pure = [
            [own or usual for own, usual in zip(kind, box, strict=True)] for kind in PURE.values()
        ]
        kinds: list[Any] = [[(0, 0)] * 3, *pure, box, _AHEAD]
        self._boxes = np.array([[*kind, height] for kind in kinds])
        shares = [settings.pure_commands[name] for name in PURE]
        self._cumulative_chances = np.cumsum([settings.stand_share, *shares])
        self._cumulative_chances = (1 - settings.terrain_bias) * np.append(
            self._cumulative_chances, 1
        )

    def top_speed(self) -> float:
        drawn = np.diff([0, *self._cumulative_chances, 1]) > 1e-9
        return float(np.hypot(*np.abs(self._boxes[drawn, :2]).max(axis=2).T).max())

    def draw(self, xp: Any, random: Random, count: int) -> Array:
        """[count, 4]."""
        kind = (random.uniform(0, 1, (count, 1)) >= self._cumulative_chances).sum(axis=1)
        box = xp.asarray(self._boxes)[kind]
        return box[..., 0] + (box[..., 1] - box[..., 0]) * random.uniform(0, 1, (count, 4))
