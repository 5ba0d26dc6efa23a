"""The `env` section for Pong-Duel."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from onstage_envs.env import Env, EnvSettings, Evaluation
from onstage_envs.pong.game import OPPONENTS, PongBatch


class PongSettings(EnvSettings):
    backend: Literal["auto", "cpu"] = Field("auto", description="It runs on cpu.")
    opponents: bool = Field(
        False, description="Scripts play a side in 4 games of 5. `onstage eval` sets it."
    )

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        return PongBatch(count, self.episode_length, self.opponents)

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        return self if "opponents" in given else self.model_copy(update={"opponents": True})

    def evaluation(self) -> Evaluation:
        return Evaluation(episodes=200, envs=200)

    def report(
        self, episodes: Sequence[Mapping[str, float]], picture: Path | None
    ) -> dict[str, Any]:
        rates = {}
        for name in OPPONENTS:
            won, lost = (
                sum(figures.get(f"points_{way}_vs_{name}", 0) for figures in episodes)
                for way in ("won", "lost")
            )
            rates[f"win_rate_vs_{name}"] = won / (won + lost) if won + lost else None
        return rates
