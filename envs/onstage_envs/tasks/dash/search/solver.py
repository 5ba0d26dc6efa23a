"""A depth-first search over the simulator: it proves levels passable, and teaches."""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.objects import SPEEDS, TICKS_PER_SECOND
from onstage_envs.tasks.dash.game.physics import tick
from onstage_envs.tasks.dash.game.state import PLAYER, Record, lay_out
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.search.novelty import is_novel
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import OnstageError

_MAX_STATES = 50_000_000
_TEACHER_SIGHT_TICKS = 240
_TEACHER_MARGIN_TICKS = 9
_TEACHER_STATES = 20_000


@compiled
def _search(
    path: Array, objects: Array, repeat: int, seen: Array, budget: int, presses: Array
) -> tuple[int, float]:
    """Looks for `presses` that keep `path[0]` alive to their end, or to the level's.

    Args:
        seen: a scratch table of states tried. One that is forgotten costs only time.

    Returns:
        How many presses it took, or -1 if there is no way, or -2 if the budget ran out. And the
        furthest x reached.
    """
    for i in range(len(seen)):
        seen[i] = 0
    depth, furthest = 0, 0.0
    presses[0] = -1
    for _ in range(budget):
        while presses[depth] == 1:
            depth -= 1
            if depth < 0:
                return -1, furthest
        presses[depth] += 1
        path[depth + 1] = path[depth]
        player = path[depth + 1]
        for _ in range(repeat):
            tick(player, objects, presses[depth] == 1)
        furthest = max(furthest, player.x)
        if player.dead:
            continue
        if player.done or depth + 1 == len(presses):
            return depth + 1, furthest
        if is_novel(player, player.held + 2 * player.armed, 1.0, seen):
            depth += 1
            presses[depth] = -1
    return -2, furthest


class UnpassableError(OnstageError):
    """The search found no way through a level."""


def solve(level: Level, repeat: int, budget: int = _MAX_STATES) -> Array:
    """Whether the button is held on each tick of a clear, changing only every `repeat` ticks."""
    objects, player = lay_out(level)
    presses = np.zeros(int(level.length / SPEEDS[0] * TICKS_PER_SECOND / repeat) + 2, np.int8)
    path = np.repeat(player, len(presses) + 1)
    seen = np.empty(min(budget, 1 << 22), np.int64)
    count, furthest = _search(path, objects, repeat, seen, budget, presses)
    if count < 0:
        outcome = "found no way" if count == -1 else f"tried {budget:,} states and could not get"
        raise UnpassableError(
            f"the solver {outcome} past x = {furthest:,.0f} of {level.length:,.0f}, with a "
            f"decision every {repeat} ticks"
        )
    return np.repeat(presses[:count].astype(bool), repeat)


class Teacher:
    """An expert for any state. It releases the button, unless a press is due within a few ticks.

    So it presses a little before the last moment, which leaves a policy room for error.
    """

    def __init__(self, repeat: int) -> None:
        self._repeat = repeat
        self._presses = np.zeros(max(2, _TEACHER_SIGHT_TICKS // repeat), np.int8)
        self._path = np.zeros(len(self._presses) + 1, PLAYER)
        self._seen = np.empty(4096, np.int64)

    def __call__(self, player: Record, objects: Array, pending: bool) -> int:
        """1 to press, 0 not to, or -1 where nothing helps. `pending` is the next tick's button."""
        margin = max(1, round(_TEACHER_MARGIN_TICKS / self._repeat))
        for press, steps in ((False, margin), (True, 1), (False, 1)):
            self._path[0] = player
            _hold(self._path, objects, pending, press, steps * self._repeat)
            scratch = (self._seen, _TEACHER_STATES, self._presses)
            if _search(self._path, objects, self._repeat, *scratch)[0] > 0:
                return int(press)
        return -1


@compiled
def _hold(players: Array, objects: Array, pending: bool, press: bool, ticks: int) -> None:
    tick(players[0], objects, pending)
    for _ in range(ticks):
        tick(players[0], objects, press)
