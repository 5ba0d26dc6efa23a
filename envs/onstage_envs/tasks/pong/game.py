"""Many games, stepped together."""

import numpy as np

from onstage_envs.env import Env, Step
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import EnvSpec

ROWS, COLUMNS, POINTS = 40, 30, 10
PADDLE_COLUMNS = np.array([1, COLUMNS - 2])
REACH = 2
"""The rows that a paddle covers above and below its middle."""
MOVES = np.array([0, -1, 1])
"""In rows, by action: stay, up, down."""
OPPONENTS = ("random", "follower")

_CELL = 12
_TIME_LIMIT = 2000
_COLOURS = np.array([(18, 22, 30), (60, 66, 80), (110, 170, 225), (232, 122, 72), (245, 245, 245)])
_BACKGROUND, _NET, _FIRST_PADDLE, _BALL = 0, 1, 2, 4


class PongBatch(Env):
    """A batch of games.

    With `opponents`, only games 0, 5, 10... are between the two agents. In the other four of every
    five, each agent plays each of the scripted `OPPONENTS`. With `drill`, seven games in eight end
    after that many steps, and are not scored.

    Attributes:
        paddles: [games, 2] rows.
        ball, heading: [games, 2], each a row and a column.
    """

    def __init__(
        self, count: int, episode_length: int | None, opponents: bool, drill: int | None = None
    ) -> None:
        self.count = count
        self.episode_length = full_length = episode_length or _TIME_LIMIT
        drill_length = min(drill or full_length, full_length)
        self._time_limit = np.where(np.arange(count) % 8 == 0, full_length, drill_length)
        self._practice = {"practice": self._time_limit < full_length} if drill else {}
        seen = Space(kind="box", shape=(10,))
        choice = Space(kind="discrete", dtype="int64", counts=(len(MOVES),), starts=(0,))
        both = Space(kind="dict", keys=("left", "right"), parts=(seen, seen))
        self.spec = EnvSpec.of_agents(both, [choice, choice])
        pairing = np.arange(count) % 5 - 1 if opponents else np.full(count, -1)
        self._opponent = np.where(pairing < 0, -1, pairing // 2)
        """[games]: an index into OPPONENTS, or -1 if both agents play."""
        self._scripted = (pairing[:, None] >= 0) & (pairing[:, None] % 2 != np.arange(2))
        """[games, 2]: whether a script moves each paddle."""

    def reset(self, seed: int) -> Observations:
        self._random = np.random.default_rng(seed)
        self.paddles, self.ball, self.heading, self._score = np.zeros((4, self.count, 2), int)
        self._age, self._hits = np.zeros((2, self.count), int)
        self._ended = np.zeros(self.count, bool)
        self._begin(~self._ended)
        return self._observe()

    def _begin(self, games: Array) -> None:
        self.paddles[games] = self._random.integers(REACH, ROWS - REACH, (games.sum(), 2))
        self._score[games] = self._age[games] = self._hits[games] = 0
        self._serve(games)

    def _serve(self, games: Array) -> None:
        random, count = self._random, games.sum()
        self.ball[games] = random.integers((5, 10), (ROWS - 5, COLUMNS - 10), (count, 2))
        self.heading[games] = random.integers((-1, 0), 2, (count, 2)) * (1, 2) - (0, 1)

    def step(self, action: Array) -> Step:
        valid = ~self._ended
        moves = MOVES[action]
        if self._scripted.any():
            follows = np.sign(self.ball[:, :1] + self.heading[:, :1] - self.paddles)
            script = np.where(
                self._opponent[:, None], follows, self._random.choice(MOVES, moves.shape)
            )
            moves = np.where(self._scripted, script, moves)
        self.paddles = (self.paddles + moves).clip(REACH, ROWS - 1 - REACH)
        self._hits += self._move_ball()

        scored = (self.ball[:, 1:] == (COLUMNS - 1, 0)) & valid[:, None]
        self._score += scored
        self._age += 1
        terminated = (self._score.sum(axis=1) >= POINTS) & valid
        truncated = (self._age >= self._time_limit) & valid & ~terminated
        if scored.any():
            self._serve(scored.any(axis=1))
        if self._ended.any():
            self._begin(self._ended)
        self._ended = terminated | truncated
        reward, never = scored.astype(np.float32), np.zeros(self.count, bool)
        return Step(self._observe(), reward, terminated, truncated, valid, never, self._metrics())

    def _move_ball(self) -> Array:
        """Returns the games in which a paddle hit the ball. The place hit sets the ball's slope."""
        (row, column), (down, across) = self.ball.T, self.heading.T
        side = (across > 0).astype(int)
        off_centre = row - self.paddles[np.arange(self.count), side]
        hit = (column + across == PADDLE_COLUMNS[side]) & (np.abs(off_centre) <= REACH)
        down, across = np.where(hit, np.sign(off_centre), down), np.where(hit, -across, across)
        down = np.where((row + down < 0) | (row + down >= ROWS), -down, down)
        self.heading = np.stack([down, across], axis=1)
        self.ball = self.ball + self.heading
        return hit

    def _observe(self) -> Observations:
        """Each sees its paddle's row and column, the ball's, and the ball's direction one-hot."""
        seen = np.zeros((self.count, 2, 10), np.float32)
        seen[..., 0], seen[..., 1] = self.paddles / ROWS, PADDLE_COLUMNS / COLUMNS
        seen[..., 2:4] = (self.ball / (ROWS, COLUMNS))[:, None]
        direction = self.heading[:, 0] + 1 + 3 * (self.heading[:, 1] > 0)
        seen[np.arange(self.count), :, 4 + direction] = 1
        playing = np.ones((self.count, 2), np.float32)
        return {"policy.left": seen[:, 0], "policy.right": seen[:, 1], "critic": playing}

    def _metrics(self) -> dict[str, Array]:
        points = self._score.sum(axis=1)
        rally = self._hits / (points + (points < POINTS))
        metrics = {"rally_length": np.where(self._opponent < 0, rally, np.nan)}
        lost = (self._score * self._scripted).sum(axis=1)
        if self._scripted.any():
            for number, name in enumerate(OPPONENTS):
                against = self._opponent == number
                metrics[f"points_won_vs_{name}"] = np.where(against, points - lost, np.nan)
                metrics[f"points_lost_vs_{name}"] = np.where(against, lost, np.nan)
        return metrics | self._practice

    def render(self) -> Array:
        """The court, under a row with a mark for each point."""
        cells = np.full((2 + ROWS, COLUMNS), _BACKGROUND)
        court = cells[2:]
        cells[1] = _NET
        for side, (row, points) in enumerate(zip(self.paddles[0], self._score[0], strict=True)):
            court[row - REACH : row + REACH + 1, PADDLE_COLUMNS[side]] = _FIRST_PADDLE + side
            cells[0, :: 1 - 2 * side][:points] = _FIRST_PADDLE + side
        court[tuple(self.ball[0])] = _BALL
        return _COLOURS.astype(np.uint8)[cells.repeat(_CELL, 0).repeat(_CELL, 1)]

    def close(self) -> None:
        """It holds nothing."""
