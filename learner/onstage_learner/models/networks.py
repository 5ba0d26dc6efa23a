"""The policy and the critic, in torch."""

import contextlib
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from onstage_learner.models.distributions import Choices, Gaussian, Head
from onstage_learner.models.encoders.encoder import make_encoder, make_normalizer
from onstage_learner.models.exporter import AgentModel, Exporter
from onstage_learner.models.mlp import MLP
from onstage_learner.models.normalizer import ObservationTensors
from onstage_learner.models.settings import ModelSettings
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec

_RETURN_MOMENTUM = 0.02


class PolicyNetwork(nn.Module):
    """A normalizer, the encoder that `model` names if any, an MLP, and a head.

    The encoder learns in eval mode, as actors run it: with dropout or a minibatch's statistics,
    the probability of an action would not be the one with which it was taken.
    """

    def __init__(
        self,
        spec: EnvSpec,
        hidden: Sequence[int],
        activation: str,
        initial_std: float,
        generator: torch.Generator,
        model: ModelSettings | None = None,
    ) -> None:
        super().__init__()
        model, action = model or ModelSettings.parse("algo", {}), spec.action
        self.spec = spec
        self.gave_gradients = False
        """Whether `log_prob` has been called with autograd on."""
        self.normalizer = make_normalizer(model, spec.parts("policy"))
        self.inputs = self.normalizer.size
        self.encoder = make_encoder(model, spec.observations["policy"], generator)
        self.encoders = [self.encoder] if self.encoder else []
        self.head: Head = (
            Choices(action.choices) if action.choices else Gaussian(action.elements, initial_std)
        )
        features = self.encoder.size if self.encoder else self.inputs
        self.body = MLP([features, *hidden, self.head.size], activation, 0.01, generator)
        self.exporter = Exporter(
            spec, "categorical" if action.choices else "gaussian", self.encoders
        )

    @classmethod
    def from_settings(
        cls,
        settings: ModelSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        initial_std: float | None = None,
    ) -> Self:
        """The model that the run's `algo.model`, `algo.hidden` and so on describe."""
        std = initial_std or spec.action.elements**-0.5
        return cls(spec, settings.hidden, settings.activation, std, generator, settings)

    def observe(self, obs: ObservationTensors) -> Tensor:
        """Adds observations to its statistics, and returns them normalized, as [..., inputs]."""
        normalized = self.normalizer.update_and_apply(obs)
        if self.encoder:
            self.encoder.update_statistics(normalized)
        return normalized

    def forward(self, normalized: Tensor) -> Tensor:
        """[N, inputs] to the [N, head.size] parameters of the action distribution."""
        return self.body(self.encoder(normalized) if self.encoder else normalized)

    def log_prob(self, normalized: Tensor, action: Tensor) -> Tensor:
        """[N, inputs] and [N, elements], to [N]."""
        if not torch.compiler.is_compiling():
            self.gave_gradients |= torch.is_grad_enabled()
        out = PolicyNetwork.forward(self, normalized)  # A subclass's `forward` may call this.
        return self.head.log_prob(out, action)

    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        model = AgentModel(self.encoder, [(weight.T, bias) for weight, bias in self.body.layers()])
        log_std = self.head.log_std if isinstance(self.head, Gaussian) else None
        return self.exporter.export(self.normalizer, [model], self.body.activation, log_std)


class Critic(nn.Module):
    """A value function that sees every observation group, and learns normalized returns.

    When the returns' mean and deviation change, its last layer is rescaled so that its values stay
    as they were (PopArt: van Hasselt et al., 2016).
    """

    return_mean: Tensor
    return_std: Tensor
    batches: Tensor

    def __init__(self, model: ModelSettings, spec: EnvSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.normalizer = make_normalizer(model, spec.parts("policy"), spec.parts("critic"))
        self.encoder = make_encoder(model, spec.observations["policy"], generator)
        self._extra = self.normalizer.size - spec.observations["policy"].size
        features = self._extra + self.encoder.size if self.encoder else self.normalizer.size
        self.body = MLP([features, *model.hidden, 1], model.activation, 0.01, generator)
        self.register_buffer("return_mean", torch.tensor(0.0))
        self.register_buffer("return_std", torch.tensor(1.0))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self, normalized: Tensor) -> Tensor:
        """[N, inputs] to [N] normalized returns."""
        return self.body(self._features(normalized)).squeeze(-1)

    def _features(self, normalized: Tensor) -> Tensor:
        if self.encoder is None:
            return normalized
        # Dropout and a minibatch's statistics are for the loss, and not for advantages.
        with self.encoder.training_mode() if torch.is_grad_enabled() else contextlib.nullcontext():
            if not self._extra:
                return self.encoder(normalized)
            extra, seen = normalized[..., : self._extra], normalized[..., self._extra :]
            return torch.cat([extra, self.encoder(seen)], dim=-1)

    def value(self, normalized: Tensor) -> Tensor:
        """[..., inputs] to [...], in the env's own units."""
        out = self(normalized.flatten(0, -2)).view(normalized.shape[:-1])
        return self.return_mean + self.return_std * out

    @torch.no_grad()
    def rescale_to(self, targets: Tensor) -> Tensor:
        """Adds `targets` to the statistics of returns, and returns them normalized."""
        self.batches += 1
        share = (1 / self.batches).clamp(min=_RETURN_MOMENTUM)
        # In float64, where the squares of large returns do not overflow.
        variance, batch_mean = torch.var_mean(targets.double())
        shift = batch_mean - self.return_mean
        kept = (1 - share) * (self.return_std.double() ** 2 + share * shift**2)
        mean = (self.return_mean + share * shift).float()
        least_std = (1e-4 * mean.abs()).clamp(min=1e-6)
        std = (kept + share * variance).sqrt().float().maximum(least_std)
        if self.batches > 1:  # The first values are noise, in units that mean nothing yet.
            weight, bias = self.body.layers()[-1]
            weight *= self.return_std / std
            bias.copy_((self.return_std * bias + self.return_mean - mean) / std)
        self.return_mean.copy_(mean)
        self.return_std.copy_(std)
        return (targets - mean) / std
