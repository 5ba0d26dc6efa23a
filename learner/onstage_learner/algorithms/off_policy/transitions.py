"""From snippets, which store each observation once, to the transitions that critics learn from."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.settings import OffPolicySettings
from onstage_learner.ops.returns import n_step_returns
from onstage_protos.data.spaces import Space


class Batch(NamedTuple):
    """Transitions. Each field has a leading axis of B steps.

    Attributes:
        obs: what the policies see, normalized.
        state: what the critics see.
        action: in [-1, 1], or one-hot. Zero for an agent that is out of the episode.
        reward: [B, agents]. A target is reward + discount x the value of `next_state`.
        discount: [B, agents].
        weight: [B, agents]: the weight in the critics' loss. Zero for an agent that is out.
        plays_next: [B, agents]: whether each agent acts on `next_obs`.
        snippet: the index of the snippet that the step came from.
    """

    obs: Tensor
    state: Tensor
    action: Tensor
    next_obs: Tensor
    next_state: Tensor
    reward: Tensor
    discount: Tensor
    weight: Tensor
    plays_next: Tensor
    snippet: Tensor


class Observed(NamedTuple):
    """Each field is [snippets, T + 1, size].

    Attributes:
        obs: what the policies see, normalized.
        state: what the critics see.
        plays: for each agent, 1 while it is in the episode and 0 once it is out.
    """

    obs: Tensor
    state: Tensor
    plays: Tensor


def n_step_transitions(
    columns: Mapping[str, Tensor],
    observed: Observed,
    weights: Tensor,
    action_space: Space,
    settings: OffPolicySettings,
) -> Batch:
    """A transition for each valid step of the snippets, which have one of `weights` each.

    Actions are not yet zero for agents that are out, and rewards are in the env's own unit.
    """
    obs, state, plays = observed
    plays_before, plays_after = plays[:, :-1], plays[:, 1:]
    rewards = settings.rewards(columns["reward"].view_as(plays_before))
    goes_on = ~columns["terminated"][..., None]
    reward, discount, reached = n_step_returns(
        r_t=rewards * plays_before,
        discount_t=settings.gamma * goes_on * plays_after,
        ends_t=columns["terminated"] | columns["truncated"],
        n=settings.n_steps,
    )
    snippet, t = columns["valid"].nonzero(as_tuple=True)
    next_t = _at(reached, snippet, t)
    return Batch(
        obs=_at(obs, snippet, t),
        state=_at(state, snippet, t),
        action=_critic_action(_at(columns["action"], snippet, t), action_space),
        next_obs=_at(obs, snippet, next_t),
        next_state=_at(state, snippet, next_t),
        reward=_at(reward, snippet, t),
        discount=_at(discount, snippet, t),
        weight=_at(plays, snippet, t) * weights[snippet, None],
        plays_next=_at(plays, snippet, next_t),
        snippet=snippet,
    )


def _at(column: Tensor, snippet: Tensor, t: Tensor) -> Tensor:
    """`column[snippet, t]`, by a route that is quicker on a CPU."""
    return column.flatten(0, 1).index_select(0, snippet * column.shape[1] + t)


def _critic_action(action: Tensor, space: Space) -> Tensor:
    """[B, elements], as stored, to what critics take: in [-1, 1], or one-hot."""
    if not space.choices:
        return action.clamp(-1, 1)
    one_hots = [
        nn.functional.one_hot(chosen, count)
        for chosen, count in zip(action.long().unbind(1), space.choices, strict=True)
    ]
    return torch.cat(one_hots, dim=1).float()
