"""The policy and the critic, in torch."""

import contextlib
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from onstage_learner.models.distributions import Choices, forbid, head_for
from onstage_learner.models.encoders.encoder import make_encoder, make_normalizer
from onstage_learner.models.exporter import AgentModel, Exporter
from onstage_learner.models.memory.layers import make_memory
from onstage_learner.models.mlp import MLP
from onstage_learner.models.normalizer import Normalizer, ObservationTensors
from onstage_learner.models.packed_rows import split_floats
from onstage_learner.models.settings import ModelSettings
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError

_RETURN_MOMENTUM = 0.02


class PolicyNetwork(nn.Module):
    """The policy network that actors run, for any action space.

    It consists of an observation normalizer, an optional encoder, an optional recurrent layer, an
    MLP and an action distribution. The MLP gets the encoder's features and the recurrent layer's
    output, concatenated. Use `from_settings` to build the network that the run's settings describe.

    The encoder trains in eval mode, as actors run it. With dropout or a minibatch's statistics,
    an action's probability would differ from the probability with which the actor took it.

    The public interface is `from_settings`, `observe`, `log_prob` and `inputs`. The other members
    are internal, and may change.

    Args:
        spec: The env's spaces, as `AlgorithmSettings.build` receives them.
        hidden: The sizes of the MLP's hidden layers.
        activation: `"tanh"`, `"relu"` or `"elu"`.
        initial_std: The initial standard deviation of the noise on Box actions.
        generator: The random generator for the initial weights.
        model: The settings that choose the encoder. With None, the network has no encoder.

    Attributes:
        inputs: The size of one normalized observation, as `observe` returns it.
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
        model, action = model or ModelSettings.parse("algo", {"model": "mlp"}), spec.action
        self.spec = spec
        self.gave_gradients = False
        """Whether `log_prob` has been called with autograd on."""
        self.normalizer = make_normalizer(model, spec.parts("policy"))
        self.inputs = self.normalizer.size
        self.encoder = make_encoder(model, spec.observations["policy"], generator)
        self.encoders = [self.encoder] if self.encoder else []
        self.head, head_name = head_for(action, initial_std)
        features = self.encoder.size if self.encoder else self.inputs
        self.memory = make_memory(model, features, generator)
        self.features = features + self.memory.size if self.memory else features
        """The width of the MLP's input."""
        self.body = MLP([self.features, *hidden, self.head.size], activation, 0.01, generator)
        self.exporter = Exporter(spec, head_name, self.encoders)

    @classmethod
    def from_settings(
        cls,
        settings: ModelSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        initial_std: float | None = None,
    ) -> Self:
        """Builds the network that the run's `algo.model`, `algo.hidden` and so on describe.

        Args:
            settings: Your algorithm's settings.
            spec: The env's spaces, as `AlgorithmSettings.build` receives them.
            generator: The random generator for the initial weights.
            initial_std: The initial standard deviation of the noise on Box actions. None means 1
                divided by the square root of the action size.

        Returns:
            The new network.
        """
        std = initial_std or spec.action.elements**-0.5
        return cls(spec, settings.hidden, settings.activation, std, generator, settings)

    def observe(self, obs: ObservationTensors) -> Tensor:
        """Updates the normalizer's statistics with a batch of observations, and normalizes them.

        Args:
            obs: The dict from `Algorithm.observations`, or the flat tensor `obs.policy` from
                `Algorithm.columns`.

        Returns:
            The normalized observations, `[..., inputs]`.
        """
        return self._shown_to_encoder(self.normalizer.update_and_apply(obs))

    def observe_packed(self, obs: ObservationTensors) -> Tensor:
        """As `observe`, but frames stay bytes, which only this model can read."""
        return self._shown_to_encoder(self.normalizer.pack(obs, update=True))

    def _shown_to_encoder(self, normalized: Tensor) -> Tensor:
        if self.encoder:
            self.encoder.update_statistics(normalized)
        return normalized

    def encode(self, normalized: Tensor) -> Tensor:
        """[..., inputs] to the encoder's features."""
        return self.encoder(normalized) if self.encoder else normalized

    def remember(self, normalized: Tensor, state: Tensor, valid: Tensor) -> Tensor:
        """[B, T, inputs] to [B, T, features], for a policy with memory. See `Memory.forward`."""
        assert self.memory is not None
        encoded = self.encode(normalized)
        return torch.cat([encoded, self.memory(encoded, state, valid)], dim=-1)

    def outputs(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """[N, features] to the [N, head.size] parameters of the action distribution.

        Args:
            mask: [N, values], the snippets' `obs.action_mask`, if the spec is masked.
        """
        out = self.body(features)
        return out if mask is None else forbid(out, mask)

    def forward(self, normalized: Tensor, mask: Tensor | None = None) -> Tensor:
        """As `outputs`, from [N, inputs], for a policy with no memory."""
        return self.outputs(self.encode(normalized), mask)

    def log_prob(self, normalized: Tensor, action: Tensor, mask: Tensor | None = None) -> Tensor:
        """Computes the log-probabilities of actions under the policy.

        Args:
            normalized: `[N, inputs]` observations, from `observe`.
            action: `[N, elements]` actions, as the snippets hold them.
            mask: `[N, values]` action masks, from the column `obs.action_mask`. They are required
                if `spec.masked` is true.

        Returns:
            `[N]` log-probabilities.

        Raises:
            InputError: If the masks are required and missing.
        """
        if not torch.compiler.is_compiling():
            self.gave_gradients |= torch.is_grad_enabled()
        if mask is None and self.spec.masked:
            raise InputError(
                "with MASKS = True, give `policy.log_prob` the steps' action masks "
                "(the column obs.action_mask) as its third argument"
            )
        out = PolicyNetwork.forward(self, normalized, mask)  # A subclass's `forward` may call this.
        return self.head.log_prob(out, action)

    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        layers = [(weight.T, bias) for weight, bias in self.body.layers()]
        model = AgentModel(self.encoder, layers, self.memory)
        log_std = None if isinstance(self.head, Choices) else self.head.log_std
        return self.exporter.export(self.normalizer, [model], self.body.activation, log_std)


class Critic(nn.Module):
    """A value function that sees every observation group, and learns normalized returns.

    When the returns' mean and deviation change, its last layer is rescaled so that its values stay
    as they were (PopArt: van Hasselt et al., 2016).

    Args:
        shared_features: the width of the policy's features, if it takes those in place of the
            policy's observations. Its inputs are then its own group, normalized, and the features.
    """

    return_mean: Tensor
    return_std: Tensor
    batches: Tensor

    def __init__(
        self,
        model: ModelSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        shared_features: int = 0,
    ) -> None:
        super().__init__()
        seen = spec.observations["policy"]
        if shared_features:
            own = spec.parts("critic")
            self.normalizer = Normalizer(own, own if model.normalize_observations else ())
            self.encoder = None
            features = self.normalizer.size + shared_features
        else:
            self.normalizer = make_normalizer(model, spec.parts("policy"), spec.parts("critic"))
            self.encoder = make_encoder(model, seen, generator)
            self._extra = self.normalizer.size - seen.size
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
            extra, seen = split_floats(normalized, self._extra)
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
