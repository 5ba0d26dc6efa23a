"""Each agent's policy, which sees its own observation, and its critics, which see everything.

An env with one agent is a team of one.
"""

import copy
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.ensemble import Ensemble, Trace
from onstage_learner.models.exporter import AgentModel, Exporter
from onstage_learner.models.normalizer import Normalizer
from onstage_learner.models.optimizer import flatten
from onstage_protos.data.heads import make_head
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import padded_rows
from onstage_protos.data.specs import EnvSpec

Network = TypeVar("Network", bound=nn.Module)


class Policies(nn.Module):
    """From all agents' observations, joined, to all their outputs, joined.

    Args:
        head: what those outputs mean, by its name in heads.py.

    Attributes:
        owner: the agent of each output.
        log_std: actors' noise, for a Box policy that has none of its own.
    """

    split: Tensor
    seen: Tensor
    join: Tensor
    owner: Tensor

    def __init__(
        self,
        spec: EnvSpec,
        hidden: Sequence[int],
        activation: str,
        head: str,
        generator: torch.Generator,
        inner: torch.dtype,
    ) -> None:
        super().__init__()
        self.spec, self.log_std = spec, 0.0
        observation = spec.observations["policy"]
        inputs = [part.size for part in (observation.parts if spec.agents else [observation])]
        outputs = [make_head(head, part).size for part in spec.agents or [spec.action]]
        (split, seen), (_, given) = padded_rows(inputs), padded_rows(outputs)
        layout = {"split": split, "seen": seen[:, None], "join": np.flatnonzero(given)}
        for name, array in {**layout, "owner": given.nonzero()[0]}.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.normalizer = Normalizer(spec.parts("policy"), spec.parts("policy"))
        self.exporter = Exporter(spec, head, [])
        self._sizes = list(zip(inputs, outputs, strict=True))
        self._has_log_std = make_head(head, spec.action).has_log_std
        sizes = [max(inputs), *hidden, max(outputs)]
        self.body = Ensemble(len(inputs), sizes, activation, generator, inner)

    def forward(self, obs: Tensor, body: Ensemble | None = None) -> Tensor:
        return self.trace(obs, body)[0]

    def trace(self, obs: Tensor, body: Ensemble | None = None) -> tuple[Tensor, Trace]:
        """[B, size], normalized, to [B, outputs]. `body` stands in for its own."""
        body = body or self.body
        if not self.spec.agents:
            out, trace = body.trace(obs[None])
            return out[0], trace
        out, trace = body.trace(obs[:, self.split].transpose(0, 1) * self.seen)
        return out.transpose(0, 1).flatten(1)[:, self.join], trace

    def weight_gradient(self, trace: Trace, gradient: Tensor) -> Tensor:
        """From the gradient at the [B, outputs], that of all its parameters, as one vector."""
        agents, _, widest = trace[-1][1].shape
        if self.spec.agents:
            padded = gradient.new_zeros(len(gradient), agents * widest)
            gradient = padded.index_copy_(1, self.join, gradient)
        return self.body.weight_gradient(trace, gradient.view(-1, agents, widest).transpose(0, 1))

    @torch.no_grad()
    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        models = []
        for agent, (inputs, outputs) in enumerate(self._sizes):
            layers = [(weight[agent], bias[agent, 0]) for weight, bias in self.body.layers()]
            # Agents' layers are stacked, and so padded to the largest.
            layers[0] = layers[0][0][:inputs], layers[0][1]
            layers[-1] = layers[-1][0][:, :outputs], layers[-1][1][:outputs]
            models.append(AgentModel(None, layers))
        log_std = (
            torch.full([self.spec.action.elements], self.log_std) if self._has_log_std else None
        )
        return self.exporter.export(self.normalizer, models, self.body.activation, log_std)


class Critics(nn.Module):
    """Action values: `copies` for each agent."""

    def __init__(
        self,
        agents: int,
        copies: int,
        sizes: Sequence[int],
        activation: str,
        generator: torch.Generator,
        inner: torch.dtype,
    ) -> None:
        super().__init__()
        self._shape = copies, agents
        self.body = Ensemble(copies * agents, [*sizes, 1], activation, generator, inner)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return self.trace(state, action)[0]

    def trace(self, state: Tensor, action: Tensor) -> tuple[Tensor, Trace]:
        """[B, size] and [B, actions], to [copies, agents, B]."""
        x = torch.cat([state, action], dim=1).expand(self._shape[0] * self._shape[1], -1, -1)
        q, trace = self.body.trace(x)
        return q.view(*self._shape, -1), trace

    def weight_gradient(self, trace: Trace, gradient: Tensor) -> Tensor:
        """From the gradient at the values, that of all its parameters, as one vector."""
        return self.body.weight_gradient(trace, gradient.flatten(0, 1)[..., None])

    def first(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The first copy's [agents, B], each for its own row of [agents, B, actions].

        And their slopes along those actions.
        """
        x = torch.cat([state.expand(len(actions), -1, -1), actions], dim=2)
        q, trace = self.body.trace(x)
        return q[..., 0], self.body.input_gradient(trace, torch.ones_like(q), actions.shape[2])

    def lowest(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """For a team of one: the lowest copy's [B], and its slope along the [B, actions]."""
        q, trace = self.trace(state, action)
        q = q.view(self._shape[0], -1, 1)
        lowest, which = q.min(dim=0, keepdim=True)
        chosen = torch.zeros_like(q).scatter_(0, which, 1.0)
        return lowest.view(-1), self.body.input_gradient(trace, chosen, action.shape[1]).sum(dim=0)


class Target(nn.Module, Generic[Network]):
    """A copy of a network that trails it. Make it once the network is on its device."""

    def __init__(self, leader: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(leader).requires_grad_(False)
        self._flat = flatten(self.network.parameters())

    def follow(self, leader: Tensor, share: float) -> None:
        """`leader` is its parameters, as one vector."""
        self._flat.lerp_(leader, share)
