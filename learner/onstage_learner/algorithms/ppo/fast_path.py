"""The gradient of `PPO.loss`, written out by hand for the built-in networks.

Those networks are so small that autograd's bookkeeping costs about as much as their arithmetic.
`PPO.loss` is the definition, and a test holds this file to it. A name such as `at_out` is the
loss's gradient with respect to `out`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.algorithms.ppo.steps import Predictions, Steps
from onstage_learner.models.distributions import HALF_LOG_TAU, Choices, Gaussian, Head
from onstage_learner.models.mlp import MLP, through_activation
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.normalizer import Normalizer
from onstage_learner.ops.losses import MAX_LOG_RATIO
from onstage_protos.data.heads import FORBIDDEN

_BUILT_IN = (PolicyNetwork, Critic, Normalizer, MLP, Gaussian, Choices)

Layers = Sequence[tuple[Tensor, Tensor]]


class _Terms(NamedTuple):
    """The numbers in the policy's loss."""

    clip: float
    entropy_weight: float
    kl_weight: float


def covers(policy: PolicyNetwork, critic: Critic) -> bool:
    """Whether both are made of built-in parts alone, with nothing frozen."""
    modules = [*policy.modules(), *critic.modules()]
    parameters = [*policy.parameters(), *critic.parameters()]
    built_in = all(type(module) in _BUILT_IN for module in modules)
    return built_in and all(parameter.requires_grad for parameter in parameters)


class FastPath:
    """Build it once the networks are on their device.

    Attributes:
        weights: one vector, of which the policy's parameters and then the critic's become views.
            An optimizer steps it in a fraction of the time that it takes for them one by one.
    """

    def __init__(self, policy: PolicyNetwork, critic: Critic, settings: PPOSettings) -> None:
        self._settings, self._head, self._critic = settings, policy.head, critic
        self._policy_layers, self._critic_layers = policy.body.layers(), critic.body.layers()
        parameters = [*policy.parameters(), *critic.parameters()]
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(parameters).detach())
        nn.utils.vector_to_parameters(self.weights.detach(), parameters)

    def outputs(self, obs: Tensor, mask: Tensor | None) -> Tensor:
        """As `PolicyNetwork.outputs`, with autograd off."""
        out, _ = _forward(self._policy_layers, self._settings.activation, obs)
        return _masked(out, mask).T.contiguous()

    def value(self, obs: Tensor) -> Tensor:
        """As `Critic.value`, with autograd off."""
        out, _ = _forward(self._critic_layers, self._settings.activation, obs.flatten(0, -2))
        return self._critic.return_mean + self._critic.return_std * out.view(obs.shape[:-1])

    @torch.inference_mode()
    def gradient(
        self,
        steps: Steps,
        start_head: Head,
        kl_weight: float,
        entropy_weight: float,
        teacher_weight: float = 0.0,
    ) -> tuple[Tensor, Predictions]:
        """As `PPO.loss`, with its gradient at `weights` in place of the loss."""
        s, head = self._settings, self._head
        terms = _Terms(s.clip, entropy_weight, kl_weight)
        out, inputs = _forward(self._policy_layers, s.activation, steps.obs)
        if isinstance(head, Gaussian):
            assert isinstance(start_head, Gaussian)
            log_ratio, at_out, at_log_std = _through_gaussian(head, start_head, out, steps, terms)
            gradients = [at_log_std]
            if steps.taught is not None:
                at_out.add_(out - steps.taught.T, alpha=teacher_weight / len(log_ratio))
        else:
            assert isinstance(head, Choices)
            out = _masked(out, steps.mask)
            log_ratio, at_out = _through_choices(head, out, steps, terms)
            gradients = []
        gradients += _backward(self._policy_layers, s.activation, inputs, at_out)

        value, inputs = _forward(self._critic_layers, s.activation, steps.critic_obs)
        at_value = (value - steps.value_target).mul_(2 * s.value_weight / value.numel())
        gradients += _backward(self._critic_layers, s.activation, inputs, at_value)
        return torch.cat(gradients), Predictions(out.T, log_ratio, value[0])


def _forward(layers: Layers, activation: str, x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """An MLP's outputs, and each layer's input.

    The outputs are [size, N], since a CPU is quicker along a few long rows than many short ones.
    """
    inputs = [x]
    for weight, bias in layers[:-1]:
        inputs.append(_activate(activation, inputs[-1].mm(weight.T).add_(bias)))
    weight, bias = layers[-1]
    return torch.addmm(bias.unsqueeze(1), weight, inputs[-1].T), inputs


def _masked(out: Tensor, mask: Tensor | None) -> Tensor:
    """A forbidden value has no probability, and so no gradient reaches its output."""
    return out if mask is None else out.masked_fill_(~mask.T, FORBIDDEN)


def _backward(
    layers: Layers, activation: str, inputs: Sequence[Tensor], at_out: Tensor
) -> list[Tensor]:
    """The flat gradients of each layer's weight and bias, from the [size, N] one at the outputs."""
    gradients: list[Tensor] = []
    at_layer = at_out.T
    for i in reversed(range(len(layers))):
        at_weight, at_bias = at_layer.T.mm(inputs[i]), at_layer.sum(dim=0)
        gradients = [at_weight.flatten(), at_bias, *gradients]
        if i:
            weight, _ = layers[i]
            at_layer = through_activation(activation, at_layer.mm(weight), inputs[i])
    return gradients


def _activate(activation: str, x: Tensor) -> Tensor:
    """It may write over `x`.

    Torch's own elu, and on some CPUs its tanh, cost several times the matrix product before them.
    """
    if activation == "relu":
        return x.relu_()
    if activation == "elu":
        return torch.maximum(x, x.clamp(max=0).exp_().sub_(1))
    if not x.is_cpu:
        return x.tanh_()
    array = x.numpy()
    np.tanh(array, out=array)
    return x


def _through_clipped_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """[N]: the gradient of `clipped_policy_loss` at `log_ratio`."""
    ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp_()
    gain = ratio * advantage
    clipped_gain = ratio.clamp_(1 - clip, 1 + clip).mul_(advantage)
    is_flat = (gain > clipped_gain) | (log_ratio > MAX_LOG_RATIO)
    return gain.masked_fill_(is_flat, 0).div_(-len(gain))


def _through_gaussian(
    head: Gaussian,
    start_head: Gaussian,
    mean: Tensor,
    steps: Steps,
    terms: _Terms,
) -> tuple[Tensor, Tensor, Tensor]:
    """The [N] log-ratios, and the gradients at the [size, N] means and at `log_std`."""
    log_std = head.log_std
    inverse_std = log_std.neg().exp_().unsqueeze(1)
    z = (mean - steps.action.T).mul_(inverse_std)
    squares = z.square()
    constant = log_std.sum().add_(head.size * HALF_LOG_TAU)
    log_ratio = squares.sum(dim=0).mul_(-0.5).sub_(constant).sub_(steps.start_log_prob)

    at_log_prob = _through_clipped_loss(log_ratio, steps.advantage, terms.clip)
    at_mean = z.mul_(at_log_prob).mul_(inverse_std.neg_())
    at_log_std = torch.addmv(-terms.entropy_weight - at_log_prob.sum(), squares, at_log_prob)
    if terms.kl_weight:
        start_precision = (-2 * start_head.log_std).exp_()
        shift = mean - steps.start_out.T
        at_mean.addcmul_(
            shift, start_precision.unsqueeze(1), value=terms.kl_weight / len(log_ratio)
        )
        variance_ratio = (2 * log_std).exp_().mul_(start_precision)
        at_log_std.add_(variance_ratio.sub_(1), alpha=terms.kl_weight)
    return log_ratio, at_mean, at_log_std


def _through_choices(
    head: Choices, logits: Tensor, steps: Steps, terms: _Terms
) -> tuple[Tensor, Tensor]:
    """The [N] log-ratios, and the gradient at the [size, N] logits."""
    log_probs = head.log_probs(logits.T)  # [choices, options, N]
    chosen = steps.action.T.long().unsqueeze(1)
    log_ratio = log_probs.gather(1, chosen).sum(dim=(0, 1)).sub_(steps.start_log_prob)
    at_log_prob = _through_clipped_loss(log_ratio, steps.advantage, terms.clip)

    # The entropy and KL terms together are the mean of `penalty` under the policy.
    penalty = log_probs * (terms.entropy_weight + terms.kl_weight)
    if terms.kl_weight:
        penalty.sub_(head.log_probs(steps.start_out), alpha=terms.kl_weight)
    probs = log_probs.exp()
    at_log_probs = penalty.mul_(probs).div_(len(log_ratio))
    at_log_probs.scatter_add_(1, chosen, at_log_prob.expand_as(chosen))
    at_logits = at_log_probs.addcmul_(probs, at_log_probs.sum(dim=1, keepdim=True), value=-1)
    at_logits = at_logits.flatten(0, 1)
    return log_ratio, at_logits if head.is_even else at_logits[head.unpadded]
