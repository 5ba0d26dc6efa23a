"""Many games, stepped together."""

import functools
import math
from collections.abc import Callable

import numpy as np

from onstage_envs.env import VISIT, Env, Step
from onstage_envs.tasks.dash.game.conditions import Conditions
from onstage_envs.tasks.dash.game.objects import SPEEDS, TICKS_PER_SECOND
from onstage_envs.tasks.dash.game.state import OBJECT
from onstage_envs.tasks.dash.games import GAME, advance, new_game
from onstage_envs.tasks.dash.levels import generator
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.perception.observation import stack_onto
from onstage_envs.tasks.dash.search.practice import Practice
from onstage_envs.tasks.dash.search.pruning import prune
from onstage_envs.tasks.dash.search.solver import Teacher
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.levels import Levels, Visit
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array

LEVEL_REWARD = 100.0
"""The total reward of a level, so that a return is the percentage covered."""

_ATTEMPTS_PER_LEVEL = 8
_TIME_TO_SPARE = 1.15
"""An attempt at the slowest speed, made slower still by `env.physics_error`, has this much."""

_generate = functools.lru_cache(4096)(generator.generate)
"""Cached, since a curriculum revisits its levels, and each has to be proved passable."""


class DashBatch(Env):
    def __init__(self, settings: DashSettings, count: int) -> None:
        self.spec = settings.spec()
        self.count = count
        self.steps_per_second = TICKS_PER_SECOND / settings.action_repeat
        self._settings = settings
        self._view = settings.view()
        self._fixed = settings.fixed_level()
        self.repeatable = self._fixed is not None and settings.conditions() == Conditions()
        self._next_level: Callable[[int], Visit] | None = None
        self._visits = np.zeros(count)
        self._teacher = Teacher(settings.action_repeat)
        self._starts = np.zeros(count, GAME)
        self._games = np.zeros(count, GAME)
        self.players = self._games["player"]
        if self._fixed:
            self.levels = [self._fixed] * count
            self.objects, self._starts[:] = new_game(self._fixed, settings.action_repeat)
        else:
            self.spec = self.spec.model_copy(update={"levels": generator.space(settings.rules)})
            self.levels = [Level(())] * count
            self.objects = np.zeros(count * generator.MAX_OBJECTS, OBJECT)
        longest = self._fixed.length if self._fixed else 2 * generator.LENGTH
        most_steps = int(_TIME_TO_SPARE * longest / SPEEDS[0] * self.steps_per_second) + 2
        self.episode_length = min(settings.episode_length or most_steps, most_steps)
        self._pressed = np.zeros((count, self.episode_length), bool)

    def set_levels(self, levels: Levels) -> None:
        self.follow_levels(levels.of_env)

    def follow_levels(self, next_level: Callable[[int], Visit]) -> bool:
        """An env that practises stays on a level for as many attempts as with no curriculum."""
        self._next_level = next_level
        return True

    def reset(self, seed: int) -> Observations:
        self._random = np.random.default_rng(seed)
        self._level_numbers = [
            iter(self._settings.level_numbers(seed, i, self.count)) for i in range(self.count)
        ]
        self._attempts_left = np.zeros(self.count, int)
        self._furthest = 0.0, self._pressed[0, :0]
        self._practice = Practice(
            envs=math.ceil(self._settings.rewind_share * self.count),
            longest=self._settings.rewind_seconds * self.steps_per_second,
            explores=self.repeatable and self._settings.rewind_share > 0,
            random=self._random,
        )
        self._is_practice = np.zeros(self.count)
        self._is_exact = np.zeros(self.count, bool)  # Its presses would replay its attempt.
        self._ended = np.ones(self.count, bool)
        self._games[:] = self._starts
        self._obs = np.zeros((self.count, self.spec.observations["policy"].size), np.float32)
        return self.step(np.zeros(self.count, int)).obs

    def step(self, action: Array) -> Step:
        fresh, players, press = self._ended, self.players, action != 0
        for i in np.flatnonzero(fresh).tolist():
            self._begin_attempt(i)
        valid, steps = ~fresh, self._games["steps"]
        self._pressed[valid, steps[valid]] = press[valid]
        before, obs = players["x"].copy(), np.zeros_like(self._obs)
        advance(self._games, self.objects, press, fresh, self._view.position, obs)
        if self._practice.envs:
            self._practice.remember(self._games, fresh)
        stack_onto(obs, self._obs, fresh, self._view.size)
        self._obs = obs

        length = players["length"]
        progress = np.minimum(players["x"] / length, 1)
        reward = (LEVEL_REWARD * (progress - before / length) * valid).astype(np.float32)
        # A player who dies before the first decision does so on that step, not on the reset.
        terminated = (players["dead"] | players["done"]) & valid
        truncated = (steps >= self.episode_length) & ~terminated
        self._ended = terminated | truncated
        metrics = {"success": players["done"].astype(float), "progress": progress}
        if self._settings.rewind_share:
            metrics["practice"] = self._is_practice.copy()
        if self._next_level:
            metrics[VISIT] = self._visits.copy()
        diverged = np.zeros(self.count, bool)
        return Step({"policy": obs}, reward, terminated, truncated, valid, diverged, metrics)

    def _begin_attempt(self, i: int) -> None:
        settings, player = self._settings, self.players[i]
        pressed = self._pressed[i, : max(0, self._games["steps"][i])]
        if self.repeatable and self._is_exact[i]:
            progress = min(player["x"] / player["length"], 1)
            if progress > self._furthest[0]:
                self._furthest = progress, pressed.copy()
        if player["done"]:
            self._practice.stop_exploring()
        self._attempts_left[i] -= 1
        keeps_level = self._fixed or (player["dead"] and self._attempts_left[i] > 0)
        if not keeps_level:
            self._change_level(i)
        lead = self._practice.restart(i, pressed, died=bool(keeps_level and player["dead"]))
        self._is_practice[i] = lead is not None
        if lead:
            self._games[i], self._pressed[i, : len(lead.pressed)] = lead
        else:
            self._games[i], self._is_exact[i] = self._starts[i], True
        # Until a way through a level is found, every attempt has to be one that can be replayed.
        if not self._practice.explores and self._random.random() < settings.randomize:
            self._is_exact[i] = False
            self._set_conditions(i, Conditions.for_training(self._random))
        elif not (lead and self._is_exact[i]):
            self._set_conditions(i, settings.conditions())

    def _change_level(self, i: int) -> None:
        settings = self._settings
        if self._next_level:
            self._visits[i], numbers, seed = self._next_level(i)
            self._load(i, _generate(numbers, seed, rules=settings.rules))
            may_retry = i < self._practice.envs
        else:
            self._load(i, settings.generated(next(self._level_numbers[i])))
            may_retry = not settings.held_out
        self._attempts_left[i] = _ATTEMPTS_PER_LEVEL if may_retry else 1

    def _set_conditions(self, i: int, conditions: Conditions) -> None:
        game = self._games[i]
        conditions.apply(game["player"], game["timer"], self._random)
        if game["steps"] >= 0:  # The policy would have measured these frames by now.
            clock, period = game["sense"]["clock"], game["timer"]["period"]
            clock["frame"], clock["variance"] = period, (conditions.jitter * period) ** 2 + 0.2

    def furthest_attempt(self) -> tuple[float, Array] | None:
        progress, pressed = self._furthest
        start = self._starts["player"][0]
        pressed = prune(start, self.objects, pressed, self._settings.action_repeat)
        self._furthest = progress, pressed
        return (progress, pressed[:, None].astype(int)) if progress else None

    def _load(self, i: int, level: Level) -> None:
        begin = i * generator.MAX_OBJECTS
        objects, self._starts[i : i + 1] = new_game(level, self._settings.action_repeat, begin)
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
