"""What an env takes and gives: all that the learner knows about it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from onstage_protos.levels import LevelSpace
from onstage_protos.spaces import MAX_ACTION_SIZE, MAX_OBSERVATION_SIZE, Space


class EnvSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    observations: dict[str, Space]
    """`policy`, and `critic` where the critic sees more than that."""
    action: Space
    controller: dict[str, JsonValue] = {}
    """What a robot needs besides the policy, to run it. It is saved and exported with that."""
    levels: LevelSpace | None = None
    """If a curriculum can choose what it plays."""

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        if set(self.observations) - {"critic"} != {"policy"}:
            raise ValueError("the observation groups must be 'policy' and, if any, 'critic'")
        for space in self.observations.values():
            if not 0 < space.size <= MAX_OBSERVATION_SIZE:
                raise ValueError(
                    f"an observation has {space.size:,} numbers; "
                    f"it must have from 1 to {MAX_OBSERVATION_SIZE:,}"
                )
        action = self.action
        if action.kind in ("dict", "tuple"):
            raise ValueError(
                f"the action space {action} is not supported; "
                "use Box, Discrete, MultiDiscrete or MultiBinary"
            )
        if not 0 < action.elements * max(action.counts, default=1) <= MAX_ACTION_SIZE:
            raise ValueError(f"an action must have from 1 to {MAX_ACTION_SIZE:,} numbers or values")
        if action.kind == "box" and len(action.low) != action.elements:
            raise ValueError("a Box of actions needs its bounds")
        return self

    def __str__(self) -> str:
        groups = ", ".join(f"{name} {space}" for name, space in sorted(self.observations.items()))
        return f"observations: {groups}; action: {self.action}"

    def fits(self, other: "EnvSpec") -> bool:
        """Whether the two agree in all but dtypes, which no network sees."""
        return str(self) == str(other)

    def without_critic(self) -> "EnvSpec":
        return EnvSpec(observations={"policy": self.observations["policy"]}, action=self.action)
