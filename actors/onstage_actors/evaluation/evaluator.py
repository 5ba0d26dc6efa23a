"""Scores one policy after another, as `onstage eval` does, in an env that is built once."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from onstage_actors.evaluation.matches import count_outcomes, set_against
from onstage_actors.evaluation.play import play, summarize
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.settings import ActorSettings
from onstage_envs.adapters.global_generators import seeded_globals
from onstage_envs.env import Env, JaxEnv
from onstage_envs.realtime.limited_env import within_limits
from onstage_envs.registry import parse_env
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import OnstageError

_SEED = 0
"""That of `onstage eval`. Every policy meets the same starts, so that scores can be compared."""
_NO_RETURN = 1e-6


class EvaluationPlan(NamedTuple):
    """A run's `env` and `actor` sections, as JSON values."""

    env: dict[str, Any]
    actor: dict[str, Any]
    episodes: int | None
    """None for the env's usual number."""


class Evaluator:
    def __init__(self, plan: EvaluationPlan, watchdog: Watchdog) -> None:
        self._settings = parse_env(plan.env).for_evaluation()
        actor, usual = ActorSettings.parse("actor", plan.actor), self._settings.evaluation()
        self._episodes = plan.episodes or usual.episodes
        self._count = min(self._episodes, usual.envs or actor.envs)
        self._watchdog = watchdog
        self._watchdog.timeout = actor.step_timeout
        self._env: Env | None = None
        self._is_zero_sum = False

    def build(self) -> Env:
        if self._env is None:
            self._watchdog.feed(times=10)
            with seeded_globals(_SEED):
                self._env = self._settings.build(self._count)
            self._watchdog.rest()
        return self._env

    def score(
        self, policy: PolicyData, attend: Callable[[], None] = lambda: None
    ) -> dict[str, float]:
        """The finite numbers among what `onstage eval --json` prints.

        The return of a zero-sum game is always 0, so there they are those of `--against random`.

        Args:
            attend: called before each step. It may raise, to give up.
        """
        env = self.build()
        may_compile = isinstance(env, JaxEnv)  # At any step, since a buffer may have to grow.

        def on_step() -> None:
            attend()
            if not may_compile:
                self._watchdog.feed()

        if may_compile:
            self._watchdog.allow_compiling()
        else:
            self._watchdog.feed()
        limited = within_limits(env, policy)
        result = self._score_match(limited, policy, on_step) if self._is_zero_sum else None
        if result is None:
            played = play(limited, policy, self._episodes, _SEED, on_step=on_step)
            metrics = [episode.metrics for episode in played]
            result = summarize(played) | self._settings.report(metrics, None)
            if len(env.spec.agents) == 2 and abs(result["return_mean"]) < _NO_RETURN:
                result = self._score_match(limited, policy, on_step) or result
        self._watchdog.rest()
        if not math.isfinite(result["return_mean"]):
            raise OnstageError(f"its mean return is {result['return_mean']}")
        return {
            name: value
            for name, value in result.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }

    def _score_match(
        self, env: Env, policy: PolicyData, on_step: Callable[[], None]
    ) -> dict[str, Any] | None:
        """Against random moves. None unless the games so far show that it is zero-sum.

        Returns of 0 for both show nothing: an untrained team gets those in a cooperative game too.
        """
        match = set_against(env, None, _SEED)
        games = play(match, policy, self._episodes, _SEED, on_step=on_step)
        has_winners = self._is_zero_sum or any(game.episode_return for game in games)
        self._is_zero_sum = has_winners and match.is_zero_sum
        return summarize(games) | count_outcomes(games) if self._is_zero_sum else None

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()
