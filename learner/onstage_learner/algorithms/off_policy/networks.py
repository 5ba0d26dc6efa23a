"""Each agent's policy, which sees its own observation, and its critics, which see everything.

An env with a single agent is treated as a multi-agent env that has one.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.encoders.encoder import Encoder, make_normalizer
from onstage_learner.models.exporter import AgentModel, Exporter
from onstage_learner.models.mlp import MLP
from onstage_learner.models.packed_rows import is_packed, split_floats
from onstage_learner.models.settings import ModelSettings
from onstage_protos.data.heads import make_head
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import padded_rows
from onstage_protos.data.specs import EnvSpec

Network = TypeVar("Network", bound=nn.Module)


def observation_sizes(spec: EnvSpec) -> list[int]:
    """The size of each agent's own observation."""
    return [agent.observation.size for agent in spec.each_agent()]


def extra_size(spec: EnvSpec) -> int:
    """How many more numbers critics see: the `critic` group, or which of several agents play."""
    return spec.observations["critic"].size if "critic" in spec.observations else 0


def mlp_stack(
    model: ModelSettings,
    sizes: list[int],
    members: int,
    generator: torch.Generator,
    inner: torch.dtype,
    encoded: bool,
    layer_norm: bool = False,
) -> MLP:
    stack = MLP(
        sizes,
        model.activation,
        None,
        generator,
        members=members,
        inner=inner,
        layer_norm=layer_norm,
    )
    if encoded and len(sizes) > 2:
        stack.types[0] = inner  # An encoder's features count as a hidden layer.
    return stack


class AgentEncoders(nn.ModuleList):
    """An encoder for each agent, or none at all: then an agent's features are its observation.

    Attributes:
        sizes: the number of each agent's features.
    """

    def __init__(self, model: ModelSettings, spec: EnvSpec, generator: torch.Generator) -> None:
        agents = spec.each_agent() if model.encodes(spec.observations["policy"]) else []
        encoders = [Encoder(model, agent.observation, generator) for agent in agents]
        super().__init__(encoders)
        self._observation_sizes = observation_sizes(spec)
        self.sizes = [encoder.size for encoder in encoders] or self._observation_sizes
        self.each = encoders

    def forward(self, obs: Tensor, plays: Tensor | None = None) -> Tensor:
        """From all agents' observations, joined, to all their features, joined.

        Args:
            plays: [B, agents]. Where it is 0, that agent's encoder gives zeros.
        """
        if not self.each:
            return obs
        if len(self.each) == 1 and plays is None:
            return self.each[0](obs)
        packed_sizes = [encoder.packed_size for encoder in self.each]
        observations = obs.split(packed_sizes if is_packed(obs) else self._observation_sizes, dim=1)
        features = [encoder(own) for encoder, own in zip(self.each, observations, strict=True)]
        if plays is not None:
            features = [own * plays[:, agent, None] for agent, own in enumerate(features)]
        return torch.cat(features, dim=1)

    @contextlib.contextmanager
    def training_mode(self) -> Iterator[None]:
        """For the forward pass of the loss that trains them."""
        with contextlib.ExitStack() as stack:
            for encoder in self.each:
                stack.enter_context(encoder.training_mode())
            yield


class Policies(nn.Module):
    """From all agents' observations, joined, to all their outputs, joined.

    The agents' MLPs run as one stack, so their inputs and outputs are padded to the longest.

    Args:
        head: what those outputs mean, by its name in heads.py.

    Attributes:
        split: [agents, longest]: where each agent's inputs are among the joined features.
        seen: [agents, 1, longest]: which of those inputs are not padding.
        join: where the outputs that are not padding are, among the stack's flattened outputs.
        owner: the agent of each output.
        log_std: actors' noise, for a Box policy that has none of its own.
    """

    split: Tensor
    seen: Tensor
    join: Tensor
    owner: Tensor

    def __init__(
        self,
        model: ModelSettings,
        spec: EnvSpec,
        head: str,
        generator: torch.Generator,
        inner: torch.dtype,
    ) -> None:
        super().__init__()
        self.spec, self.log_std = spec, 0.0
        self.normalizer = make_normalizer(model, spec.parts("policy"))
        self.encoders = AgentEncoders(model, spec, generator)
        self.exporter = Exporter(spec, head, self.encoders.each)
        self._has_log_std = make_head(head, spec.action).has_log_std
        inputs = self.encoders.sizes
        outputs = self._outputs = [
            make_head(head, agent.action).size for agent in spec.each_agent()
        ]
        split, is_input = padded_rows(inputs)
        _, is_output = padded_rows(outputs)
        self._same_inputs, self._same_outputs = is_input.all(), is_output.all()
        layout = {
            "split": split,
            "seen": is_input[:, None],
            "join": np.flatnonzero(is_output),
            "owner": is_output.nonzero()[0],
        }
        for name, array in layout.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        sizes = [max(inputs), *model.hidden, max(outputs)]
        self.body = mlp_stack(model, sizes, len(inputs), generator, inner, bool(self.encoders.each))

    def forward(self, obs: Tensor) -> Tensor:
        """[B, size], normalized, to [B, outputs]."""
        return self.join_outputs(self.body(self.split_features(self.encoders(obs))))

    def split_features(self, features: Tensor) -> Tensor:
        """[B, features] to the stack's [agents, B, longest] inputs."""
        if not self.spec.agents:
            return features[None]
        if self._same_inputs:
            return features.unflatten(1, self.split.shape).transpose(0, 1)
        return features[:, self.split].transpose(0, 1) * self.seen

    def join_outputs(self, outputs: Tensor) -> Tensor:
        """The stack's [agents, B, longest] outputs to [B, outputs]."""
        if not self.spec.agents:
            return outputs.squeeze(0)
        padded = outputs.transpose(0, 1).flatten(1)
        return padded if self._same_outputs else padded[:, self.join]

    def by_output(self, by_agent: Tensor) -> Tensor:
        """[B, agents] to what broadcasts against [B, outputs]."""
        return by_agent[:, self.owner] if self.spec.agents else by_agent

    @torch.no_grad()
    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        models = [self._model_of(agent) for agent in range(len(self._outputs))]
        elements = self.spec.action.elements
        log_std = torch.full([elements], self.log_std) if self._has_log_std else None
        return self.exporter.export(self.normalizer, models, self.body.activation, log_std)

    def _model_of(self, agent: int) -> AgentModel:
        """Its share of the stack, less the padding."""
        weights = [weight[agent] for weight, _ in self.body.layers()]
        biases = [bias[agent, 0] for _, bias in self.body.layers()]
        inputs, outputs = self.encoders.sizes[agent], self._outputs[agent]
        weights[0] = weights[0][:inputs]
        weights[-1], biases[-1] = weights[-1][:, :outputs], biases[-1][:outputs]
        encoder = self.encoders.each[agent] if self.encoders.each else None
        return AgentModel(encoder, list(zip(weights, biases, strict=True)))


class Critics(nn.Module):
    """Action values: `copies` for each agent.

    A state is all agents' observations, joined, and then the critics' extra inputs. In packed rows,
    those come first. All the critics share one encoder for each agent.

    Args:
        make_body: from the number of inputs and of critics, to the stack behind the encoders.
    """

    def __init__(
        self,
        model: ModelSettings,
        spec: EnvSpec,
        copies: int,
        generator: torch.Generator,
        make_body: Callable[[int, int], Any],
    ) -> None:
        super().__init__()
        self.copies, self.agents = copies, len(spec.agents) or 1
        self._multi_agent = bool(spec.agents)
        self._extra_size = extra_size(spec)
        self.encoders = AgentEncoders(model, spec, generator)
        actions = sum(spec.action.choices) or spec.action.elements
        inputs = sum(self.encoders.sizes) + self._extra_size + actions
        self.body = make_body(inputs, copies * self.agents)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[B, size] and [B, actions], to [copies, agents, B]."""
        return self.values(self.encode(state), action)

    def encode(self, state: Tensor) -> Tensor:
        """The state, with each agent's features in place of its observation."""
        if not self.encoders.each:
            return state
        if not self._extra_size:
            return self.encoders(state)
        if is_packed(state):
            extra, obs = split_floats(state, self._extra_size)
        else:
            obs, extra = state[:, : -self._extra_size], state[:, -self._extra_size :]
        features = self.encoders(obs, plays=extra if self._multi_agent else None)
        return torch.cat([features, extra], dim=1)

    def values(self, encoded: Tensor, action: Tensor) -> Tensor:
        """As `forward`, from a state that is already encoded."""
        members = self.copies * self.agents
        q = self.body.forward_parts(encoded.expand(members, -1, -1), action.expand(members, -1, -1))
        return q.view(self.copies, self.agents, -1)

    def first_values(self, encoded: Tensor, actions: Tensor) -> Tensor:
        """The first copy's [agents, B] values, each of its own row of [agents, B, actions]."""
        return self.body.forward_parts(encoded.expand(self.agents, -1, -1), actions).squeeze(2)


class Target(nn.Module, Generic[Network]):
    """A copy of a network that trails it.

    Make it once the network is on its device and has its optimizer: either may move the parameters.
    """

    def __init__(self, leader: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(leader).requires_grad_(False)
        parameters = zip(self.network.parameters(), leader.parameters(), strict=True)
        self._parameter_pairs = [
            (ours, leaders.detach()) for ours, leaders in parameters if leaders.requires_grad
        ]
        # A module may replace its buffers, so they are looked up each time.
        modules = zip(self.network.modules(), leader.modules(), strict=True)
        self._with_buffers = [pair for pair in modules if list(pair[1].buffers(recurse=False))]

    def follow(self, share: float) -> None:
        """Moves each parameter `share` of the way to the leader's, and copies the buffers.

        Buffers may be counts or hold infinities, which can't be averaged.
        """
        for ours, leaders in self._parameter_pairs:
            ours.lerp_(leaders, share)
        for our_module, leaders_module in self._with_buffers:
            for name, buffer in leaders_module.named_buffers(recurse=False):
                getattr(our_module, name).copy_(buffer.detach())
