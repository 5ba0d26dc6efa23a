"""A network with an output for each action's value, and the policy that acts on those values."""

import dataclasses

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.networks import AgentEncoders, mlp_stack
from onstage_learner.algorithms.q_learning.settings import QSettings
from onstage_learner.models.encoders.encoder import Encoder, make_normalizer
from onstage_learner.models.exporter import AgentModel, Exporter
from onstage_learner.models.mlp import inner_type
from onstage_learner.ops.action_values import dueling_values
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec


class QNetwork(nn.Module):
    """Any encoder, and an MLP. In a dueling network, its last output is the state's value."""

    def __init__(
        self,
        settings: QSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.dueling = settings.dueling
        self.encoders = AgentEncoders(settings, spec, generator)
        (features,), (actions,) = self.encoders.sizes, spec.action.choices
        sizes = [features, *settings.hidden, actions + self.dueling]
        inner = inner_type(settings.precision, settings.hidden, device)
        encoded = bool(self.encoders.each)
        self.body = mlp_stack(settings, sizes, 1, generator, inner, encoded, layer_norm)

    def forward(self, obs: Tensor) -> Tensor:
        """[B, size], normalized, to [B, actions]."""
        return self.values(self.body(self.encoders(obs)[None]).squeeze(0))

    def values(self, out: Tensor) -> Tensor:
        """From the MLP's outputs."""
        return dueling_values(out) if self.dueling else out


class QPolicy(nn.Module):
    """A normalizer, a `QNetwork`, and how often actors act at random.

    Attributes:
        epsilon: the highest and the lowest chance of that. Both are 1 until it has been trained.
    """

    epsilon: Tensor

    def __init__(self, settings: QSettings, spec: EnvSpec, network: QNetwork) -> None:
        super().__init__()
        self.spec, self._settings = spec, settings
        self.normalizer = make_normalizer(settings, spec.parts("policy"))
        self.network = network
        self.exporter = Exporter(spec, "epsilon_greedy", self.encoders)
        self.register_buffer("epsilon", torch.ones(2))

    @property
    def encoders(self) -> list[Encoder]:
        return self.network.encoders.each

    def forward(self, obs: Tensor) -> Tensor:
        """[B, size], normalized, to [B, actions]."""
        return self.network(obs)

    def schedule_exploration(self, env_steps: int) -> dict[str, float]:
        """Sets `epsilon` for this point of the run, and returns it as metrics."""
        highest, lowest = self._settings.epsilon_at(env_steps)
        self.epsilon[0], self.epsilon[1] = highest, lowest
        return {"epsilon": highest, "min_epsilon": lowest}

    @torch.no_grad()
    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        network = self.network
        *hidden, (weight, bias) = [(w[0], b[0, 0]) for w, b in network.body.layers()]
        # Dueling is linear, so it folds into the last layer.
        layers = [*hidden, (network.values(weight), network.values(bias))]
        model = AgentModel(self.encoders[0] if self.encoders else None, layers)
        activation = ("layer_norm+" if network.body.layer_norm else "") + network.body.activation
        data = self.exporter.export(self.normalizer, [model], activation, None)
        epsilon = self.epsilon.cpu().numpy().copy()
        return dataclasses.replace(data, weights=data.weights | {"epsilon": epsilon})
