"""What an env takes and gives: all that the learner knows about it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, JsonValue, NonNegativeInt, model_validator

from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.observations import can_hold, describe, parts_of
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

TRAINED_WITH = "trained_with"
"""In a spec's `controller`: the conditions of training, which a resumed run may change."""

ACTION_MASK = "action_mask"
"""Among a masked env's observations: which values each element of the next action may take."""


class Mirror(NamedTuple):
    """A left-right mirror of a vector, in which number i is `signs[i]` x number `sources[i]`."""

    sources: tuple[int, ...]
    signs: tuple[int, ...]

    def is_valid(self, size: int) -> bool:
        """Whether it is for `size` numbers, and mirroring twice gives them back."""
        if sorted(self.sources) != list(range(size)) or len(self.signs) != size:
            return False
        twice = (
            (self.sources[j], self.signs[i] * self.signs[j]) for i, j in enumerate(self.sources)
        )
        return all(back == (i, 1) for i, back in enumerate(twice))


class Agent(NamedTuple):
    """One agent's share of a policy. A single-agent env has one, with no suffix."""

    suffix: str
    """Ends the names of what is this agent's alone, such as `output.1`."""
    observation: Space
    parts: dict[str, Space]
    action: Space


def each_agent(observation: Space, action: Space, agents: Sequence[Space]) -> list[Agent]:
    if not agents:
        return [Agent("", observation, parts_of(observation), action)]
    own_spaces = zip(observation.keys, observation.parts, agents, strict=True)
    return [
        Agent(f".{index}", seen, parts_of(seen, f"policy.{key}"), own_action)
        for index, (key, seen, own_action) in enumerate(own_spaces)
    ]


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
    playing, and rewards have an agent axis. If they take turns, `critic` has a second row, which
    says whose turn it is.
    """
    masked: bool = False
    """Whether each observation comes with an `action_mask`."""
    mirrors: dict[str, Mirror] = {}
    """If the task is the same in a mirror: that of each observation group, and of the `action`."""
    script_at: NonNegativeInt | None = None
    """If the `critics_group` holds the action of a scripted controller, where that begins."""

    @property
    def critics_group(self) -> str:
        """The observation group that only critics see, or where there is none, the policy's."""
        return "critic" if "critic" in self.observations else "policy"

    @property
    def takes_turns(self) -> bool:
        return bool(self.agents) and len(self.observations["critic"].shape) == 2

    @property
    def shortest_snippet(self) -> int:
        """With turns, a move is trained on only if its agent moves again within the snippet."""
        return 2 * len(self.agents) if self.takes_turns else 1

    @classmethod
    def of_agents(cls, observation: Space, actions: Sequence[Space], turns: bool = False) -> Self:
        flags = Space(kind="binary", shape=(2, len(actions)) if turns else (len(actions),))
        groups = {"policy": observation, "critic": flags}
        return cls(observations=groups, action=join_actions(actions), agents=tuple(actions))

    @model_validator(mode="after")
    def _agents_agree(self) -> Self:
        if len(self.agents) > MAX_AGENTS:
            raise ValueError(f"it has {len(self.agents)} agents, and the limit is {MAX_AGENTS}")
        if self.agents:
            seen = [self.observations.get(group, self.action) for group in ("policy", "critic")]
            count = len(self.agents)
            agree = len(seen[0].parts) == count and seen[1].shape in ((count,), (2, count))
            empty = not all(space.size for space in (*self.agents, *seen[0].parts))
            if not agree or empty or str(self.action) != str(join_actions(self.agents)):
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
        if any(part.kind == "mixed" for part in self.parts().values()):
            raise ValueError("only an action can be of the kind 'mixed'")
        leaves = sum(len(list(space.leaves())) for space in self.observations.values())
        if len(self.parts()) != leaves + self.masked:
            raise ValueError(
                "two parts of the observation end up with one name when their nested keys are "
                "joined with dots. Rename one of the keys"
            )
        action = self.action
        if self.masked and not action.choices:
            raise ValueError(f"an action mask needs discrete actions, not {action}")
        if action.kind in ("dict", "tuple"):
            raise ValueError(f"this kind of env can't have a Dict or Tuple of actions: {action}")
        if not 0 < action.elements * max(action.counts, default=1) <= MAX_ACTION_SIZE:
            raise ValueError(f"an action must have from 1 to {MAX_ACTION_SIZE:,} numbers or values")
        if action.nested and len(parts_of(action.nested)) != len(list(action.nested.leaves())):
            raise ValueError(
                "two parts of the action end up with one name when their nested keys are joined "
                "with dots. Rename one of the keys"
            )
        if action.kind == "box" and len(action.low) != action.elements:
            raise ValueError("a Box of actions needs its bounds")
        return self

    @model_validator(mode="after")
    def _mirrors_fit(self) -> Self:
        spaces = self.observations | {"action": self.action}
        if self.mirrors and not all(
            space.kind == "box" and name in self.mirrors and self.mirrors[name].is_valid(space.size)
            for name, space in spaces.items()
        ):
            raise ValueError(
                "in an env that defines mirrors, each observation group and the action must be a "
                "Box with a mirror of the same size"
            )
        return self

    @model_validator(mode="after")
    def _script_fits(self) -> Self:
        if self.script_at is None:
            return self
        critic, end = self.observations[self.critics_group], self.script_at + self.action.size
        if not (critic.kind == self.action.kind == "box" and end <= critic.size):
            raise ValueError("a script's action must be a Box, and lie within the critic's Box")
        return self

    def parts(self, *groups: str) -> dict[str, Space]:
        """The parts of those observation groups that it has, or with none, all that it gives."""
        parts: dict[str, Space] = {}
        for group in groups or sorted(self.observations):
            if group in self.observations:
                parts |= parts_of(self.observations[group], group)
        if self.masked and not groups:
            mask = Space(kind="binary", shape=(sum(self.action.choices),), dtype="bool")
            parts[ACTION_MASK] = mask
        return parts

    def each_agent(self) -> list[Agent]:
        return each_agent(self.observations["policy"], self.action, self.agents)

    def __str__(self) -> str:
        groups = sorted(self.observations.items())
        seen = ", ".join(f"{name} {describe(space)}" for name, space in groups)
        return f"observations: {seen}; action: {self._describe_action()}"

    def _describe_action(self) -> str:
        return describe_actions(self.action, self.agents) + (" with a mask" if self.masked else "")

    def fits(self, other: "EnvSpec") -> bool:
        """Whether what this env gives can be taken as the other's, losing only precision."""
        return (
            self._describe_action() == other._describe_action()
            and self.observations.keys() == other.observations.keys()
            and all(can_hold(other.observations[g], own) for g, own in self.observations.items())
        )

    def without_critic(self) -> "EnvSpec":
        seen = {"policy": self.observations["policy"]}
        return EnvSpec(observations=seen, action=self.action, masked=self.masked)
