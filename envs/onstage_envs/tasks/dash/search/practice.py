"""Where a practising env starts again after a death."""

import math

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.objects import CUBE
from onstage_envs.tasks.dash.games import GAME
from onstage_envs.tasks.dash.search.leads import Lead, Leads
from onstage_envs.tasks.dash.search.novelty import is_novel
from onstage_protos.data.spaces import Array

_KEPT_REWINDS, _MOST_KEPT_STEPS = 4, 4096
_LEAST_REWIND = 0.15
"""The shortest rewind, as a share of the longest."""
_LEADS_SHARE = 0.8
_CUBE_GRAIN, _FLYING_GRAIN = 4.0, 8.0
_COASTING_STEPS = 4
"""A cube in the air has few choices, so only one in this many of its states may be a lead."""


@compiled
def _remember(games: Array, fresh: Array, past: Array, novel: Array, seen: Array) -> None:
    for i in range(len(past)):
        game = games[i]
        row = game.steps % past.shape[1]
        past[i, row] = game
        novel[i, row] = False
        player = game.player
        is_coasting = player.mode == CUBE and not player.grounded and game.steps % _COASTING_STEPS
        if len(seen) and not (fresh[i] or is_coasting):
            grain = _CUBE_GRAIN if player.mode == CUBE else _FLYING_GRAIN
            # A press that is on its way may doom a state, which must not hide the one without it.
            will_act = game.pending and (player.grounded or player.armed or not player.held)
            novel[i, row] = is_novel(player, int(will_act), grain, seen)


class Practice:
    """Keeps the recent states of the first `envs` games, so that they can go back.

    Args:
        longest: the most steps to go back.
        explores: whether to start from `Leads` too, until `stop_exploring` is called.
    """

    def __init__(
        self, envs: int, longest: float, explores: bool, random: np.random.Generator
    ) -> None:
        self.envs = envs
        self._longest = longest
        self._random = random
        kept = min(math.ceil(_KEPT_REWINDS * longest) + 1, _MOST_KEPT_STEPS)
        self._past = np.zeros((envs, kept), GAME)
        self._novel = np.zeros((envs, kept), bool)
        self._oldest = [0] * envs  # The earliest step of its attempt that is still in `_past`.
        self._leads = Leads(longest / 3, random) if explores else None
        self._seen = np.zeros(1 << 20 if explores else 0, np.int64)

    @property
    def explores(self) -> bool:
        return self._leads is not None

    def stop_exploring(self) -> None:
        self._leads, self._seen = None, self._seen[:0].copy()

    def remember(self, games: Array, fresh: Array) -> None:
        """Call it after each step."""
        _remember(games, fresh, self._past, self._novel, self._seen)

    def restart(self, env: int, pressed: Array, died: bool) -> Lead | None:
        """Takes the presses of an attempt that has ended. None means from the level's start."""
        if env >= self.envs:
            return None
        kept, steps = self._past.shape[1], len(pressed)
        oldest = max(self._oldest[env], steps - kept + 1)
        if self._leads is not None:
            rows = np.arange(oldest, steps + 1) % kept
            self._leads.add(pressed, self._past[env], rows, self._novel[env, rows])
            self._novel[env] = False
        step = steps - math.ceil(self._longest * self._random.uniform(_LEAST_REWIND, 1))
        if died and self._leads and (step < oldest or self._random.random() < _LEADS_SHARE):
            lead = self._leads.take()
            self._oldest[env] = len(lead.pressed)
            return lead
        if died and step >= max(oldest, 1):
            self._oldest[env] = oldest
            return Lead(self._past[env, step % kept], pressed[:step])
        self._oldest[env] = 0
        return None
