"""The `env` section for Pong-Duel."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt

from onstage_envs.env import Env, EnvSettings, Evaluation
from onstage_envs.tasks.pong.game import OPPONENTS, PongBatch


class PongSettings(EnvSettings):
    backend: Literal["auto", "cpu"] = Field(
        "auto", description="Pong-Duel runs only on the CPU, so `auto` means `cpu`."
    )
    opponents: bool = Field(
        False,
        description="A scripted opponent plays one side in 4 games out of 5. `onstage eval` turns "
        "this setting on by default.",
    )
    drill: PositiveInt | None = Field(
        None,
        description="In training, 7 games out of 8 end after this many steps, so that good "
        "players still see many serves. Episode metrics leave out those games. `null` plays every "
        "game out.",
    )

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        return PongBatch(count, self.episode_length, self.opponents, self.drill)

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        opponents = self.opponents or "opponents" not in given
        return self.model_copy(update={"opponents": opponents, "drill": None})

    def for_a_match(self) -> Self:
        return self.model_copy(update={"opponents": False})

    def evaluation(self) -> Evaluation:
        return Evaluation(episodes=1000, envs=1000)

    def report(
        self, episodes: Sequence[Mapping[str, float]], picture: Path | None
    ) -> dict[str, Any]:
        rates = {}
        for name in OPPONENTS:
            won = sum(metrics.get(f"points_won_vs_{name}", 0) for metrics in episodes)
            lost = sum(metrics.get(f"points_lost_vs_{name}", 0) for metrics in episodes)
            rates[f"win_rate_vs_{name}"] = won / (won + lost) if won + lost else None
        return rates
