"""What an env takes and gives: all that the learner knows about it."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.spaces import (
    MAX_ACTION_SIZE,
    MAX_OBSERVATION_SIZE,
    Space,
    describe_actions,
    join_actions,
)

MAX_AGENTS = 256

RAW_OBSERVATIONS = "bypasses_normalize_observation"
"""In a spec's `controller`: the policy takes observations from inside that Gymnasium wrapper."""


class EnvSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    observations: dict[str, Space]
    """`policy`, and `critic` where the critic sees more than that."""
    action: Space
    controller: dict[str, JsonValue] = {}
    """What a robot needs besides the policy, to run it. It is saved and exported with that."""
    levels: LevelSpace | None = None
    """If a curriculum can choose what it plays."""
    agents: tuple[Space, ...] = ()
    """In a multi-agent env, each one's part of `action`.

    `policy` is then a Dict or Tuple with each one's observation, `critic` says which are still
    playing, and rewards have an agent axis.
    """

    @classmethod
    def of_team(cls, observation: Space, actions: Sequence[Space]) -> Self:
        groups = {"policy": observation, "critic": Space(kind="binary", shape=(len(actions),))}
        return cls(observations=groups, action=join_actions(actions), agents=tuple(actions))

    @model_validator(mode="after")
    def _agents_agree(self) -> Self:
        if len(self.agents) > MAX_AGENTS:
            raise ValueError(f"it has {len(self.agents)} agents, and the limit is {MAX_AGENTS}")
        if self.agents:
            seen = [self.observations.get(group, self.action) for group in ("policy", "critic")]
            sizes = {len(self.agents), len(seen[0].parts), seen[1].size}
            empty = not all(space.size for space in (*self.agents, *seen[0].parts))
            if len(sizes) > 1 or empty or str(self.action) != str(join_actions(self.agents)):
                raise ValueError("each agent needs one observation and one action")
        return self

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
        action = describe_actions(self.action, self.agents)
        return f"observations: {groups}; action: {action}"

    def fits(self, other: "EnvSpec") -> bool:
        """Whether the two agree in all but dtypes, which no network sees."""
        return str(self) == str(other)

    def without_critic(self) -> "EnvSpec":
        return EnvSpec(observations={"policy": self.observations["policy"]}, action=self.action)
