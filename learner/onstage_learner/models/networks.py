"""The policy and the critic, in torch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from onstage_learner.models.distributions import Choices, Gaussian
from onstage_learner.models.mlp import MLP
from onstage_learner.models.normalizer import Normalizer, Unscaled
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec

_RETURN_MOMENTUM = 0.02


class PolicyNetwork(nn.Module):
    """`head` gives meaning to `body(normalizer(obs))`."""

    def __init__(
        self,
        spec: EnvSpec,
        hidden: Sequence[int],
        activation: str,
        initial_std: float,
        generator: torch.Generator,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self._spec = spec
        self.gave_gradients = False
        """Whether `log_prob` has been called with autograd on."""
        self.inputs, action = spec.observations["policy"].size, spec.action
        self.normalizer = Normalizer(self.inputs) if normalize else Unscaled()
        self.head: Choices | Gaussian = (
            Choices(action.choices) if action.choices else Gaussian(action.elements, initial_std)
        )
        self.body = MLP([self.inputs, *hidden, self.head.size], activation, 0.01, generator)

    def observe(self, obs: Tensor) -> Tensor:
        """Adds [..., inputs] observations to its statistics, and returns them normalized."""
        return self.normalizer.update_and_apply(obs)

    def log_prob(self, normalized: Tensor, action: Tensor) -> Tensor:
        """[N, inputs] and [N, elements], to [N]."""
        if not torch.compiler.is_compiling():
            self.gave_gradients |= torch.is_grad_enabled()
        return self.head.log_prob(self.body(normalized), action)

    def export(self) -> PolicyData:
        """A copy in the format that actors run."""
        layers, tensors = [], {}
        if isinstance(self.normalizer, Normalizer):
            layers.append("normalize")
            tensors["0.mean"], tensors["0.scale"] = self.normalizer.mean_and_scale()
        for weight, bias in self.body.layers():
            tensors |= {f"{len(layers)}.weight": weight.T, f"{len(layers)}.bias": bias}
            layers += ["linear", self.body.activation]
        tensors |= dict(self.head.named_parameters())
        arrays = {name: t.detach().cpu().numpy().copy() for name, t in tensors.items()}
        spec, observation = self._spec, self._spec.observations["policy"]
        return PolicyData(observation, spec.action, tuple(layers[:-1]), arrays, spec.controller)


class Critic(nn.Module):
    """Sees every observation group, and learns returns in units of their own spread.

    When those units change, its last layer is changed to match, so that its values stay as they
    were (PopArt: van Hasselt et al., 2016).
    """

    return_mean: Tensor
    return_std: Tensor
    batches: Tensor

    def __init__(
        self,
        spec: EnvSpec,
        hidden: Sequence[int],
        activation: str,
        generator: torch.Generator,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self.columns = [f"obs.{group}" for group in sorted(spec.observations)]
        inputs = sum(space.size for space in spec.observations.values())
        self.normalizer = Normalizer(inputs) if normalize else Unscaled()
        self.body = MLP([inputs, *hidden, 1], activation, 0.01, generator)
        self.register_buffer("return_mean", torch.tensor(0.0))
        self.register_buffer("return_std", torch.tensor(1.0))
        self.register_buffer("batches", torch.tensor(0))

    def inputs(self, batch: Mapping[str, Tensor]) -> Tensor:
        groups = [batch[column] for column in self.columns]
        return torch.cat(groups, dim=-1) if len(groups) > 1 else groups[0]

    def value(self, normalized: Tensor) -> Tensor:
        """[..., inputs] to [...], in the env's own units."""
        if torch.is_grad_enabled():
            out = self.body(normalized)
        else:
            out = self.body.trace(normalized.flatten(0, -2))[0]
        return self.return_mean + self.return_std * out.reshape(normalized.shape[:-1])

    @torch.no_grad()
    def rescale_to(self, targets: Tensor) -> Tensor:
        """Moves the units towards those of `targets`, and returns them in the new units."""
        self.batches += 1
        share = (1 / self.batches).clamp(min=_RETURN_MOMENTUM)
        # In float64, where the squares of large returns do not overflow.
        variance, batch_mean = torch.var_mean(targets.double())
        shift = batch_mean - self.return_mean
        kept = (1 - share) * (self.return_std.double() ** 2 + share * shift**2)
        mean = (self.return_mean + share * shift).float()
        std = (kept + share * variance).sqrt().float().maximum(1e-4 * mean.abs()).clamp(min=1e-6)
        if self.batches > 1:  # The first values are noise, in units that mean nothing yet.
            weight, bias = self.body.layers()[-1]
            weight *= self.return_std / std
            bias.copy_((self.return_std * bias + self.return_mean - mean) / std)
        self.return_mean.copy_(mean)
        self.return_std.copy_(std)
        return (targets - mean) / std
