"""Many games, stepped together."""

import functools
import math

import numpy as np

from onstage_envs.env import Env, Step
from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.frames import (
    FRAME_SIZE,
    HEADER,
    first_decision,
    write_objects,
    write_player,
)
from onstage_envs.tasks.dash.game.objects import SPEEDS, TICKS_PER_SECOND
from onstage_envs.tasks.dash.game.physics import OBJECT, PLAYER, Record, is_novel, lay_out, tick
from onstage_envs.tasks.dash.levels import generator
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.observation import (
    PORTAL_REACH,
    SENSE,
    SIGHT,
    follow,
    make_spec,
    observe,
    stack_onto,
)
from onstage_envs.tasks.dash.search.leads import Leads
from onstage_envs.tasks.dash.search.pruning import prune
from onstage_envs.tasks.dash.search.solver import Teacher
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.levels import Levels
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array

LEVEL_REWARD = 100.0
"""The total reward of a level, so that a return is the percentage covered."""

_ATTEMPTS_PER_LEVEL = 8
_LEAST_REWIND = 0.15
"""The shortest rewind, as a share of `env.rewind_seconds`."""

_CUBE_GRAIN, _SHIP_GRAIN = 4.0, 8.0
_LEADS_SHARE = 0.8

_generate = functools.lru_cache(4096)(generator.generate)
"""Cached, since a curriculum revisits its levels, and each has to be proved passable."""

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
def _play(game: Record, objects: Array, press: bool, ticks: int, frame: Array) -> None:
    player = game.player
    for _ in range(ticks):
        if not (player.dead or player.done):
            tick(player, objects, game.pending)
            write_player(player, frame)
            # Between decisions, objects matter only to a ship that has just touched a portal.
            filled = HEADER
            if player.ship and player.spent:
                filled = write_objects(player, objects, PORTAL_REACH, frame)
            follow(game.sense, frame, filled, game.pending)
            game.pending = press


@compiled
def _advance(
    games: Array,
    pressed: Array,
    objects: Array,
    press: Array,
    fresh: Array,
    timing: tuple[int, int],
    position: bool,
    obs: Array,
) -> None:
    """Steps every game, and writes its observation.

    A `fresh` game starts at the level's beginning, and replays its first `steps` of `pressed`.
    """
    frame, (lead_in, repeat) = np.empty(FRAME_SIZE, np.float32), timing
    for i in range(len(games)):
        game = games[i]
        if not fresh[i]:
            pressed[i, game.steps] = press[i]
            game.steps += 1
        for step in range(-1 if fresh[i] else game.steps - 1, game.steps):
            ticks = lead_in if step < 0 else repeat
            _play(game, objects, step >= 0 and pressed[i, step], ticks, frame)
        filled = write_objects(game.player, objects, SIGHT + 1, frame)
        observe(game.sense, frame, filled, position, obs[i])


@compiled
def _mark_novel(games: Array, fresh: Array, seen: Array, novel: Array) -> None:
    for i in range(len(games)):
        if not fresh[i]:
            player = games[i].player
            grain = _SHIP_GRAIN if player.ship else _CUBE_GRAIN
            novel[i, games[i].steps - 1] = is_novel(
                player, int(games[i].pending and player.grounded), grain, seen
            )


class DashBatch(Env):
    """The game is deterministic, so rewinding an attempt means replaying its presses."""

    def __init__(self, settings: DashSettings, count: int) -> None:
        self.spec = make_spec(settings.frame_stack)
        self.count = count
        self.steps_per_second = TICKS_PER_SECOND / settings.action_repeat
        self._settings = settings
        self._timing = first_decision(settings.action_repeat), settings.action_repeat
        self._fixed = settings.fixed_level()
        self.repeatable = self._fixed is not None
        self._has_curriculum = False
        self._teacher = Teacher(settings.action_repeat)
        self._starts = np.zeros(count, _GAME)
        self._games = np.zeros(count, _GAME)
        self.players = self._games["player"]
        if self._fixed:
            self.levels = [self._fixed] * count
            self.objects, self._starts["player"] = lay_out(self._fixed)
        else:
            self.spec = self.spec.model_copy(update={"levels": generator.SPACE})
            self.levels = [Level(())] * count
            self.objects = np.zeros(count * generator.MAX_OBJECTS, OBJECT)
        longest = self._fixed.length if self._fixed else 2 * generator.LENGTH
        most_steps = int(longest / SPEEDS[0] * self.steps_per_second) + 2
        self.episode_length = min(settings.episode_length or most_steps, most_steps)
        self._pressed = np.zeros((count, self.episode_length), bool)

    def set_levels(self, levels: Levels) -> None:
        made = [_generate(tuple(n.tolist()), int(seed)) for n, seed in zip(*levels, strict=True)]
        self._has_curriculum = True
        for i in range(self.count):
            self._load(i, made[i % len(made)])

    def reset(self, seed: int) -> Observations:
        self._random = np.random.default_rng(seed)
        self._level_numbers = [
            iter(self._settings.level_numbers(seed, i, self.count)) for i in range(self.count)
        ]
        self._attempts_left = np.zeros(self.count, int)
        self._furthest = 0.0, self._pressed[0, :0]
        self._practising = math.ceil(self._settings.rewind_share * self.count)
        self._leads: Leads | None = None
        if self._fixed and self._practising:
            spread = self._settings.rewind_seconds * self.steps_per_second / 3
            self._leads = Leads(spread, self._random)
            self._seen, self._novel = np.zeros(1 << 20, np.int64), np.zeros_like(self._pressed)
        self._practice = np.zeros(self.count)
        self._ended = np.ones(self.count, bool)
        self._games[:] = self._starts
        self._obs = np.zeros((self.count, self.spec.observations["policy"].size), np.float32)
        return self.step(np.zeros(self.count, int)).obs

    def step(self, action: Array) -> Step:
        fresh, players, position = self._ended, self.players, bool(self._settings.sees_position)
        for i in np.flatnonzero(fresh).tolist():
            self._begin_attempt(i)
        before, obs = players["x"].copy(), np.empty_like(self._obs)
        games = (self._games, self._pressed, self.objects)
        _advance(*games, action != 0, fresh, self._timing, position, obs)
        if self._leads is not None:
            _mark_novel(self._games, fresh, self._seen, self._novel)
        stack_onto(obs, self._obs, fresh)
        self._obs = obs

        valid, length = ~fresh, players["length"]
        progress = np.minimum(players["x"] / length, 1)
        reward = (LEVEL_REWARD * (progress - before / length) * valid).astype(np.float32)
        # A player who dies before the first decision does so on that step, not on the reset.
        terminated = (players["dead"] | players["done"]) & valid
        truncated = (self._games["steps"] >= self.episode_length) & ~terminated
        self._ended = terminated | truncated
        metrics = {"success": players["done"].astype(float), "progress": progress}
        if self._settings.rewind_share:
            metrics["practice"] = self._practice.copy()
        diverged = np.zeros(self.count, bool)
        return Step({"policy": obs}, reward, terminated, truncated, valid, diverged, metrics)

    def _begin_attempt(self, i: int) -> None:
        settings, player = self._settings, self.players[i]
        pressed = self._pressed[i, : self._games["steps"][i]]
        if self._fixed:
            progress = min(player["x"] / player["length"], 1)
            if progress > self._furthest[0]:
                self._furthest = progress, pressed.copy()
        if player["done"]:
            self._leads = None
        if self._leads is not None:
            self._leads.add(pressed, self._novel[i, : len(pressed)])
            self._novel[i] = False
        self._attempts_left[i] -= 1
        keeps_level = (
            self._fixed or self._has_curriculum or (player["dead"] and self._attempts_left[i] > 0)
        )
        steps = 0
        if not keeps_level:
            self._load(i, generator.numbered(next(self._level_numbers[i]), settings.traits))
            self._attempts_left[i] = 1 if settings.held_out else _ATTEMPTS_PER_LEVEL
        elif player["dead"] and i < self._practising:
            if self._leads and self._random.random() < _LEADS_SHARE:
                pressed = self._leads.take()
                steps = len(pressed)
                self._pressed[i, :steps] = pressed
            else:
                seconds = settings.rewind_seconds * self._random.uniform(_LEAST_REWIND, 1)
                steps = max(0, len(pressed) - math.ceil(seconds * self.steps_per_second))
        self._games[i] = self._starts[i]
        self._games["steps"][i], self._practice[i] = steps, steps > 0

    def furthest_attempt(self) -> tuple[float, Array] | None:
        progress, pressed = self._furthest
        pressed = prune(self._starts["player"][0], self.objects, pressed, self._timing[1])
        self._furthest = progress, pressed
        return (progress, pressed[:, None].astype(int)) if progress else None

    def _load(self, i: int, level: Level) -> None:
        begin = i * generator.MAX_OBJECTS
        objects, self._starts["player"][i : i + 1] = lay_out(level, begin)
        self.objects[begin:][: generator.MAX_OBJECTS][: len(objects)] = objects
        self.levels[i] = level

    def teach(self) -> Array:
        games = zip(self.players, self._games["pending"].tolist(), strict=True)
        return np.array(
            [[self._teacher(player, self.objects, pending)] for player, pending in games]
        )

    def render(self) -> Array:
        from onstage_envs.tasks.dash.game.drawing import draw

        return np.asarray(draw(self.levels[0], self.players[0]))

    def close(self) -> None:
        """Holds nothing but memory."""
