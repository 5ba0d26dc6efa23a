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
    enabled: bool = Field(
        False, description="Turn on population based training. `--population N` also turns it on."
    )
    num_policies: int = Field(
        4,
        ge=1,
        le=MAX_MEMBERS,
        description="Number of members in the population (`--population`), up to 64. The key is "
        "named as in rl_games, which calls a member a policy.",
    )
    policy_idx: NonNegativeInt | None = Field(
        None,
        description="Index of the single member that the command runs, from 0. It needs "
        "`pbt.directory` or `--peer`. `null` runs all members.",
    )
    directory: str | None = Field(
        None,
        description="Shared folder in which members publish their checkpoints and scores. `null` "
        "uses the run folder.",
    )
    select: bool = Field(
        True,
        description="Let weak members copy better members and mutate their settings. With "
        "`false`, members train independently, as a baseline.",
    )
    retire: bool = Field(
        True,
        description="Stop the weakest members early, so that the others get their cores. It "
        "applies only with `run.seconds` and fewer than 2 cores per member, and never with "
        "`--listen` or a device.",
    )
    min_episodes: int = Field(
        10,
        ge=1,
        le=100,
        description="Minimum number of training episodes in a member's score. A member with "
        "fewer episodes since its last change skips the comparison.",
    )
    interval_steps: PositiveInt | None = Field(
        None,
        description="A member's env steps between comparisons. `null` starts at 25,000, or 20,000 "
        "off-policy, but never below `run.eval_steps`. That interval doubles whenever the "
        "member's step count reaches 16 intervals.",
    )
    objective: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="The metric that members maximize: `episode_return`, a dotted path into the "
        "env's `info`, or a built-in task's metric. `null` uses `episode_return`, or `progress` "
        "for snippet-PPO.",
    )
    threshold_std: NonNegativeFloat = Field(
        0.1,
        description="A member whose score is this many standard deviations below the members' "
        "mean is weak. It may copy a member that is as far above the mean.",
    )
    threshold_abs: NonNegativeFloat = Field(
        0.05,
        description="The smallest distance from the mean that `pbt.threshold_std` may give, in "
        "units of the score.",
    )
    threshold_gain: NonNegativeFloat = Field(
        0.25,
        description="To count as weak, a member must also trail the best score by this fraction "
        "of the gain so far (the best score minus the member's first score). 0 selects as "
        "rl_games does.",
    )
    mutation: dict[str, str | None] | None = Field(
        None,
        description="Maps each setting that mutates to `mutate_float`, `mutate_discount`, a "
        "registered name or `module:function`. `null` uses the algorithm's default list.",
    )
    mutation_rate: Share = Field(
        0.6, description="Probability that a mutation changes each setting in `pbt.mutation`."
    )
    change_range: tuple[float, float] = Field(
        (1.2, 3.0),
        description="Lowest and highest factor by which `mutate_float` multiplies or divides a "
        "setting.",
    )
    lr_spread: float = Field(
        10.0,
        ge=1,
        le=1e6,
        description="Members start with learning rates spaced on a log scale from `algo.lr` "
        "divided by this factor to `algo.lr` times it. With 1, all start at `algo.lr`.",
    )
    grace_intervals: NonNegativeInt = Field(
        0,
        description="Number of comparisons that a member skips after it has copied another "
        "member or mutated.",
    )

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
            raise ValueError("give two factors from low to high, each between 1 and 1,000,000")
        return span

    @model_validator(mode="after")
    def _index_fits(self) -> Self:
        if (self.policy_idx or 0) >= self.num_policies:
            raise ValueError(
                f"pbt.policy_idx ({self.policy_idx}) must be below pbt.num_policies "
                f"({self.num_policies})"
            )
        return self
