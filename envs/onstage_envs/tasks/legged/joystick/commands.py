"""What the joystick asks for: forward, sideways and turning speeds, and a height."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Random
from onstage_envs.tasks.legged.defaults import COMMANDS
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.settings import JoystickSettings
from onstage_protos.data.spaces import Array

_FULL_RANGE = None
PURE: dict[str, tuple[Any, ...]] = {
    "turn": ((0, 0), (0, 0), _FULL_RANGE),
    "strafe": ((0, 0), _FULL_RANGE, (0, 0)),
    "straight": (_FULL_RANGE, (0, 0), (0, 0)),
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

    def __init__(self, settings: JoystickSettings, robot: Robot) -> None:
        faster = robot.scales.command
        vx, vy = (faster * COMMANDS[key] * np.array([-1, 1]) for key in ("vx", "vy"))
        box = (settings.vx or vx, settings.vy or vy, settings.yaw)

        def ranges(kind: tuple[Any, ...]) -> list[Any]:
            spans = zip(kind, box, strict=True)
            return [usual if own is _FULL_RANGE else faster * np.array(own) for own, usual in spans]

        kinds = [[(0, 0)] * 3, *map(ranges, PURE.values()), box, ranges(_AHEAD)]
        self._boxes = np.array([[*kind, robot.stances.span] for kind in kinds])
        shares = [settings.pure_commands[name] for name in PURE]
        bounds = np.append(np.cumsum([settings.stand_share, *shares]), 1)
        self._cumulative_chances = (1 - settings.terrain_bias) * bounds

    def _drawn(self) -> Array:
        return self._boxes[np.diff([0, *self._cumulative_chances, 1]) > 1e-9]

    def ranges(self) -> dict[str, Array]:
        """The lowest and the highest of each number that can be drawn."""
        spans = np.stack([self._drawn()[..., 0].min(axis=0), self._drawn()[..., 1].max(axis=0)], 1)
        return dict(zip(("vx", "vy", "yaw", "height"), spans, strict=True))

    def top_speed(self) -> float:
        return float(np.hypot(*np.abs(self._drawn()[:, :2]).max(axis=2).T).max())

    def draw(self, xp: Any, random: Random, count: int) -> Array:
        """[count, 4]."""
        kind = (random.uniform(0, 1, (count, 1)) >= self._cumulative_chances).sum(axis=1)
        box = xp.asarray(self._boxes)[kind]
        return box[..., 0] + (box[..., 1] - box[..., 0]) * random.uniform(0, 1, (count, 4))
