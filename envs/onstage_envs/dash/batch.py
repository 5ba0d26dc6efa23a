"""Many games, stepped together."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from onstage_envs.dash import generator
from onstage_envs.dash.compiled import compiled
from onstage_envs.dash.frames import FRAME_SIZE, first_decision, write_objects, write_player
from onstage_envs.dash.level import MAX_COORDINATE, Level
from onstage_envs.dash.objects import TICKS_PER_SECOND
from onstage_envs.dash.observation import (
    SENSE,
    SIGHT,
    SIZE,
    follow,
    make_spec,
    observe,
    stack_onto,
)
from onstage_envs.dash.physics import OBJECT, PLAYER, lay_out, tick
from onstage_envs.dash.solver import Teacher
from onstage_envs.env import Env, Observations, Step
from onstage_protos.spaces import Array

if TYPE_CHECKING:
    from onstage_envs.dash.settings import DashSettings

PAY = 100.0
"""The rewards of a whole level, so that a return is the percentage covered."""

HELD_OUT = 1 << 62
"""Evaluation plays generated levels with numbers below this, and training those above."""

_ATTEMPTS_PER_LEVEL = 8
_MARKS = 8
"""States kept to rewind to, evenly spread over the last `rewind_seconds`."""

_GAME = np.dtype(
    [
        ("player", PLAYER),
        ("sense", SENSE),
        ("pending", "?"),  # The button, as the next tick will have it.
        ("steps", "i8"),  # Since the level's start.
    ],
    align=True,
)


@compiled
def _advance(
    games: Array,
    marks: Array,
    objects: Array,
    press: Array,
    ticks: Array,
    mark_every: int,
    obs: Array,
) -> None:
    frame = np.empty(FRAME_SIZE, np.float32)
    for i in range(len(games)):
        game = games[i]
        p = game.player
        for _ in range(ticks[i]):
            if not (p.dead or p.done):
                tick(p, objects, game.pending)
                write_player(p, frame)
                follow(game.sense, frame, game.pending)
                game.pending = press[i]
        write_player(p, frame)
        observe(game.sense, frame, write_objects(p, objects, SIGHT + 1, frame), obs[i])
        game.steps += ticks[i] > 0
        if game.steps % mark_every == 0 and not p.dead:
            marks[i, game.steps // mark_every % _MARKS] = games[i]


class DashBatch(Env):
    def __init__(self, settings: "DashSettings", count: int) -> None:
        self.spec = make_spec(settings.frame_stack)
        self.count = count
        self.episode_length = settings.episode_length or MAX_COORDINATE
        self.steps_per_second = TICKS_PER_SECOND / settings.action_repeat
        self._settings = settings
        self._fixed = settings.fixed_level()
        self._teacher = Teacher(settings.action_repeat)
        self._mark_every = max(1, round(settings.rewind_seconds * self.steps_per_second / _MARKS))
        self._starts = np.zeros(count, _GAME)
        self._games = np.zeros(count, _GAME)
        self._marks = np.zeros((count, _MARKS), _GAME)
        self.players = self._games["player"]
        if self._fixed:
            self.levels = [self._fixed] * count
            self.objects, self._starts["player"] = lay_out(self._fixed)
        else:
            self.levels = [Level(())] * count
            self.objects = np.zeros(count * generator.MAX_OBJECTS, OBJECT)

    def reset(self, seed: int) -> Observations:
        self._random = np.random.default_rng(seed)
        self._numbers = [self._level_numbers(seed, i) for i in range(self.count)]
        self._attempts_left = np.zeros(self.count, int)
        self._oldest_mark = np.zeros(self.count, int)
        self._rewound = np.zeros(self.count, bool)
        self._began_at = np.zeros(self.count, int)
        self._ended = np.ones(self.count, bool)
        self._games[:] = self._starts
        self._obs = np.zeros((self.count, self.spec.observations["policy"].size), np.float32)
        return self.step(np.zeros(self.count, int)).obs

    def _level_numbers(self, seed: int, env: int) -> Iterator[int]:
        if self._settings.held_out:  # So that N episodes are levels 0 to N - 1, from seed 0.
            return itertools.count(seed * 1_000_000 % (HELD_OUT // 2) + env, self.count)
        return (HELD_OUT + int(self._random.integers(HELD_OUT)) for _ in itertools.count())

    def step(self, action: Array) -> Step:
        valid, players = ~self._ended, self.players
        ticks = valid * self._settings.action_repeat
        for i in np.flatnonzero(self._ended).tolist():
            ticks[i] = self._begin_attempt(i)
        press = (action != 0) & valid
        rewound = ticks == 0
        before, obs = players["x"].copy(), np.empty_like(self._obs)
        _advance(self._games, self._marks, self.objects, press, ticks, self._mark_every, obs)
        if obs.shape[1] > SIZE:
            stack_onto(obs, self._obs, self._ended | rewound)
        self._obs = obs

        x, length = players["x"], players["length"]
        progress = np.minimum(x / length, 1)
        reward = (PAY * (progress - before / length) * valid).astype(np.float32)
        terminated = players["dead"] | players["done"]
        truncated = (self._games["steps"] - self._began_at > self.episode_length) & ~terminated
        # A player who dies before the first decision does so on that step, not on the reset.
        terminated &= valid
        self._ended = terminated | truncated
        figures = {"success": players["done"].astype(float), "progress": progress}
        figures["practice"] = self._rewound.astype(float)
        diverged = np.zeros(self.count, bool)
        return Step({"policy": obs}, reward, terminated, truncated, valid, diverged, figures)

    def _begin_attempt(self, i: int) -> int:
        """Returns the ticks to run before the first decision."""
        settings, died = self._settings, self.players["dead"][i]
        self._attempts_left[i] -= 1
        stays = self._fixed or (died and self._attempts_left[i] > 0)
        newest = (self._games["steps"][i] - 1) // self._mark_every
        mark = max(newest - _MARKS + 1, self._oldest_mark[i])
        self._rewound[i] = stays and died and mark and self._random.random() < settings.rewind_share
        if self._rewound[i]:
            self._games[i] = self._marks[i, mark % _MARKS]
            self._oldest_mark[i], self._began_at[i] = mark, self._games["steps"][i] - 1
            return 0
        if not stays:
            self._load(i, generator.numbered(next(self._numbers[i]), settings.traits))
            self._attempts_left[i] = 1 if settings.held_out else _ATTEMPTS_PER_LEVEL
        self._games[i] = self._starts[i]
        self._oldest_mark[i] = self._began_at[i] = 0
        return first_decision(settings.action_repeat)

    def _load(self, i: int, level: Level) -> None:
        begin = i * generator.MAX_OBJECTS
        objects, self._starts["player"][i : i + 1] = lay_out(level, begin)
        self.objects[begin:][: generator.MAX_OBJECTS][: len(objects)] = objects
        self.levels[i] = level

    def teach(self) -> Array:
        games = zip(self.players, self._games["pending"].tolist(), strict=True)
        return np.array([[self._teacher(p, self.objects, pending)] for p, pending in games])

    def render(self) -> Array:
        from onstage_envs.dash.drawing import draw

        return np.asarray(draw(self.levels[0], self.players[0]))

    def close(self) -> None:
        """Holds nothing but memory."""
