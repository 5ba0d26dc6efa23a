"""Which agents share a policy, and their steps as the snippets of one agent."""

import string
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_protos.data.agents import playing_and_acting, slices_of
from onstage_protos.data.observations import flat_dtype, flatten, parts_of
from onstage_protos.data.snippets import Snippets, from_columns
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import ACTION_MASK, EnvSpec

IDENTITY = "policy.1"
"""The part of a group's observation that says which of its members is observing."""


class Decisions(NamedTuple):
    """One agent's steps, without those at which it waited for its turn.

    A step leads from one of the agent's observations to its next. As in any snippet, the step after
    the end of its episode is not valid.

    Attributes:
        times: [B, T + 1], where each observation is in the env's snippet. The last is repeated.
        reward: [B, T], all that the agent got until its next observation.
    """

    times: Array
    reward: Array
    terminated: Array
    truncated: Array
    valid: Array


def decisions_of(agent: int, snippets: Snippets, takes_turns: bool) -> Decisions:
    playing, acting = (
        flags[..., agent] for flags in playing_and_acting(snippets["obs.critic"], takes_turns)
    )
    is_outcome = acting | ~playing
    is_outcome[:, 1:] |= snippets["terminated"]
    is_kept = is_outcome.copy()
    is_kept[:, :-1] |= ~snippets["valid"]

    last = np.maximum(is_kept.sum(axis=1, keepdims=True) - 1, 0)
    order = np.argsort(~is_kept, axis=1, kind="stable")
    rows = np.arange(len(snippets))[:, None]
    times = order[rows, np.minimum(np.arange(order.shape[1]), last)]
    begin, end = times[:, :-1], times[:, 1:]
    first_step = np.minimum(begin, snippets["valid"].shape[1] - 1)

    totals = np.zeros(is_kept.shape)
    np.cumsum(snippets["reward"][..., agent], axis=1, dtype=np.float64, out=totals[:, 1:])
    is_own = snippets["valid"] & acting[:, :-1] & (snippets["policy_id"][..., agent] == 0)
    # A move whose outcome is not in the snippet only gives its value to the moves before it.
    valid = is_own[rows, first_step] & (end > begin) & is_outcome[rows, end]
    return Decisions(
        times=times,
        reward=np.where(valid, totals[rows, end] - totals[rows, begin], 0).astype(np.float32),
        terminated=valid & (snippets["terminated"][rows, end - 1] | ~playing[rows, end]),
        truncated=valid & snippets["truncated"][rows, end - 1],
        valid=valid,
    )


class Group:
    """Agents that share a policy.

    Attributes:
        spec: that of an env with just one of them.
        knows_identity: whether the policy is told which member it plays, so that they can differ.
            An encoder is not, since it takes the agent's own observation space.
    """

    def __init__(self, members: Sequence[int], team: EnvSpec, settings: PPOSettings) -> None:
        self.members, self._team = list(members), team
        self._agents = team.each_agent()
        self._action_places = slices_of(action.elements for action in team.agents)
        self._mask_places = slices_of(sum(action.choices) for action in team.agents)
        first = self._agents[members[0]]
        seen = first.observation
        self.knows_identity = len(members) > 1 and not settings.encodes(seen)
        self._own_parts = list(parts_of(seen, "policy.0" if self.knows_identity else "policy"))
        if self.knows_identity:
            identity = Space(kind="binary", shape=(len(members),))
            seen = Space(kind="tuple", keys=(0, 1), parts=(seen, identity))
        groups = {"policy": seen}
        if settings.central_critic:
            parts = team.parts("policy", "critic")
            size = sum(part.size for part in parts.values())
            groups["critic"] = Space(kind="box", shape=(size,), dtype=flat_dtype(parts))
        self.spec = EnvSpec(observations=groups, action=first.action, masked=team.masked)

    def part_names(self, agent: int) -> dict[str, str]:
        """From the name of each part of the group's observation, to its name in the env's."""
        return dict(zip(self._own_parts, self._agents[agent].parts, strict=True))

    def identity(self, agent: int) -> Array:
        return np.float32(np.equal(self.members, agent))

    def own_snippets(self, snippets: Snippets) -> Snippets:
        """A snippet of `spec` for each member and each of the env's snippets that it acts in."""
        each = [decisions_of(agent, snippets, self._team.takes_turns) for agent in self.members]
        (used,) = np.nonzero(np.any([own.valid.any(axis=0) for own in each], axis=0))
        length = used.max(initial=0) + 1
        central = None
        if "critic" in self.spec.observations:
            parts = self._team.parts("policy", "critic")
            central = flatten(parts, {name: snippets[f"obs.{name}"] for name in parts})
        tables = [
            self._columns(agent, own, length, snippets, central)
            for agent, own in zip(self.members, each, strict=True)
        ]
        return from_columns({name: np.concatenate([t[name] for t in tables]) for name in tables[0]})

    def _columns(
        self, agent: int, own: Decisions, length: int, snippets: Snippets, central: Array | None
    ) -> dict[str, Array]:
        (rows,) = np.nonzero(own.valid.any(axis=1))
        times = own.times[rows, : length + 1]
        seen = rows[:, None], times
        taken = rows[:, None], np.minimum(times[:, :-1], own.valid.shape[1] - 1)
        columns = {
            f"obs.{name}": snippets[f"obs.{in_env}"][seen]
            for name, in_env in self.part_names(agent).items()
        }
        if self.knows_identity:
            columns[f"obs.{IDENTITY}"] = np.tile(self.identity(agent), (*times.shape, 1))
        if central is not None:
            columns["obs.critic"] = central[seen]
        if self.spec.masked:
            mask = f"obs.{ACTION_MASK}"
            columns[mask] = snippets[mask][..., self._mask_places[agent]][seen]
        if "state" in (snippets.dtype.names or ()):
            columns["state"] = snippets["state"][rows, agent]
        columns["action"] = snippets["action"][..., self._action_places[agent]][taken]
        columns["log_prob"] = snippets["agent_log_prob"][..., agent][taken]
        columns["taken_over"] = snippets["taken_over"][taken]
        for name in ("reward", "terminated", "truncated", "valid"):
            columns[name] = getattr(own, name)[rows, :length]
        return columns


def find_groups(team: EnvSpec, settings: PPOSettings) -> list[Group]:
    """By default, names such as `archer_0` and `archer_1` make a group, as do bare numbers."""
    members: dict[object, list[int]] = defaultdict(list)
    names = map(str, team.observations["policy"].keys)
    for index, (name, agent) in enumerate(zip(names, team.each_agent(), strict=True)):
        kinds = {None: name.rstrip(string.digits), True: "", False: name}
        members[kinds[settings.share_policy], agent.observation, agent.action].append(index)
    return [Group(own, team, settings) for own in members.values()]
