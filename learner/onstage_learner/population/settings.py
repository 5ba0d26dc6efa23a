"""The `pbt` section. Its names are rl_games' where that has the same setting."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Settings, Share

MAX_MEMBERS = 64


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        branch = isinstance(value, Mapping)
        flat |= _dotted(value, f"{prefix}{key}.") if branch else {f"{prefix}{key}": value}
    return flat


class PbtSettings(Settings):
    enabled: bool = Field(False, description="Train as a population (--population).")
    num_policies: int = Field(4, ge=1, le=MAX_MEMBERS, description="Its members (--population).")
    policy_idx: NonNegativeInt | None = Field(
        None, description="Which of them this command is. null: all of them."
    )
    directory: str | None = Field(
        None, description="The folder that members share. null: the run folder."
    )
    select: bool = Field(True, description="false leaves the members alone, as a control.")
    retire: bool = Field(
        True, description="Members that lag stop early, if they share cores under run.seconds."
    )
    min_episodes: int = Field(10, ge=1, le=100, description="The fewest that make a score.")
    interval_steps: PositiveInt | None = Field(
        None,
        description="Its env steps between comparisons. null: about 25,000 at first, then more.",
    )
    objective: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="A dotted address in what the env reports. null: the algorithm's.",
    )
    threshold_std: NonNegativeFloat = Field(
        0.1, description="Leaders and underperformers are this many deviations from the mean,"
    )
    threshold_abs: NonNegativeFloat = Field(0.05, description="or this far, if that is more.")
    threshold_gain: NonNegativeFloat = Field(
        0.25, description="An underperformer also trails the best by this share of the gain so far."
    )
    mutation: dict[str, str | None] | None = Field(
        None,
        description="mutate_float or mutate_discount, by setting. null: the algorithm's.",
    )
    mutation_rate: Share = Field(0.6, description="The chance that each of those changes.")
    change_range: tuple[float, float] = Field(
        (1.2, 3.0), description="Of the factor by which mutate_float multiplies or divides."
    )
    lr_spread: float = Field(
        10.0, ge=1, le=1e6, description="Members start from algo.lr / this up to algo.lr x this."
    )
    grace_intervals: NonNegativeInt = Field(0, description="Comparisons sat out after a change.")

    @field_validator("mutation", mode="before")
    @classmethod
    def _keys_may_be_dotted(cls, given: Any) -> Any:
        return _dotted(given) if isinstance(given, Mapping) else given

    @field_validator("directory")
    @classmethod
    def _from_anywhere(cls, path: str | None) -> str | None:
        return path and str(user_path(path).absolute())

    @field_validator("change_range")
    @classmethod
    def _rises_from_one(cls, span: tuple[float, float]) -> tuple[float, float]:
        if not 1 <= span[0] <= span[1] <= 1e6:
            raise ValueError("it goes from low to high, within 1 to 1,000,000")
        return span

    @model_validator(mode="after")
    def _index_fits(self) -> Self:
        if (self.policy_idx or 0) >= self.num_policies:
            raise ValueError(
                f"pbt.policy_idx ({self.policy_idx}) must be below pbt.num_policies "
                f"({self.num_policies})"
            )
        return self
