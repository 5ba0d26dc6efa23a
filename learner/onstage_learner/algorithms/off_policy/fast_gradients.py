"""The gradient steps of sac.py and td3.py, with the backward pass written out, for plain MLPs.

With layers this small, autograd's own work on a CPU is a large part of a step. Those two files
define the algorithms, and a test holds these gradients equal to theirs. A name such as `at_q` is
the gradient of the loss with respect to `q`.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.algorithm import Learned, OffPolicy
from onstage_learner.algorithms.off_policy.sac import SAC
from onstage_learner.algorithms.off_policy.td3 import TD3
from onstage_learner.algorithms.off_policy.transitions import Batch
from onstage_learner.models.distributions import Choices, squashed_sample
from onstage_learner.models.mlp import IN_PLACE_ACTIVATIONS, MLP
from onstage_learner.models.optimizer import BETA2, EPSILON, Adam, clip_norm
from onstage_learner.ops.action_values import (
    deterministic_policy_loss,
    double_q_target,
    saturation_loss,
)
from onstage_protos.data.heads import LOG_STD_RANGE


class Layer(NamedTuple):
    """What the backward pass needs from one layer's forward pass."""

    inputs: Tensor
    weight: Tensor


class Backprop:
    """Runs an MLP stack forward and backward, with autograd off."""

    def __init__(self, stack: MLP) -> None:
        self._layers = stack.layers()
        self._members, self._inner, self._activation = stack.members, stack.inner, stack.activation
        parameters = list(stack.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        self._gradient = parameters[0].new_empty(sum(sizes))
        parts = zip(self._gradient.split(sizes), parameters, strict=True)
        views = [part.view_as(parameter) for part, parameter in parts]
        self._layer_gradients = list(zip(views[::2], views[1::2], strict=True))

    def forward(self, x: Tensor) -> tuple[Tensor, list[Layer]]:
        """The stack's [members, B, outputs], and the trace that the backward pass takes."""
        layers, count = self._layers, x.shape[0]
        if count != self._members:
            layers = [(weight[:count], bias[:count]) for weight, bias in layers]
        trace: list[Layer] = []
        for weight, bias in layers[:-1]:
            if trace and self._inner != torch.float32:
                x, weight, bias = x.to(self._inner), weight.to(self._inner), bias.to(self._inner)
            trace.append(Layer(x, weight))
            x = IN_PLACE_ACTIVATIONS[self._activation](torch.baddbmm(bias, x, weight))
        x = x.float()
        weight, bias = layers[-1]
        trace.append(Layer(x, weight))
        return _product(x, weight).add_(bias), trace

    def parameter_gradient(self, trace: list[Layer], at_outputs: Tensor) -> Tensor:
        """The gradient of all parameters, as one vector, which the next call overwrites."""
        at_products = self._backward(trace, at_outputs)
        for i, (at_weight, at_bias) in enumerate(self._layer_gradients):
            inputs, at_product = trace[i].inputs, at_products[i]
            if at_product.dtype == at_weight.dtype and min(at_product.shape[1:]) > 1:
                torch.bmm(inputs.mT, at_product, out=at_weight)
                torch.sum(at_product, dim=1, keepdim=True, out=at_bias)
            else:
                at_weight.copy_(_product(inputs.mT, at_product))
                at_bias.copy_(at_product.sum(dim=1, keepdim=True))
        return self._gradient

    def input_gradient(self, trace: list[Layer], at_outputs: Tensor, last: int) -> Tensor:
        """[members, B, last]: the gradient of the `last` inputs."""
        at_first_product = self._backward(trace, at_outputs)[0]
        return torch.bmm(trace[0].weight[:, -last:], at_first_product.mT).mT

    def _backward(self, trace: list[Layer], gradient: Tensor) -> list[Tensor]:
        """From the gradient at the outputs, the gradient at each layer's product."""
        at_products = [gradient]
        for layer, previous in pairwise(reversed(trace)):
            gradient = _product(gradient, layer.weight.mT)
            gradient = _through_activation(self._activation, gradient, layer.inputs)
            if gradient.dtype != previous.inputs.dtype:
                gradient = gradient.to(previous.inputs.dtype)
            at_products.append(gradient)
        return at_products[::-1]


class _VectorAdam(Adam):
    """Adam's steps and state, with less overhead: the parameters become views of one vector."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        owned = list(parameters)
        vector = nn.utils.parameters_to_vector(owned).detach()
        nn.utils.vector_to_parameters(vector, owned)
        super().__init__([nn.Parameter(vector, requires_grad=False)])
        (self._slot,) = self._slots()

    def step(self, gradient: Tensor, lr: float, max_norm: float) -> None:
        slot = self._slot
        clip_norm(gradient, max_norm)
        slot.steps.add_(1)
        torch._fused_adam_(
            [slot.parameter],
            [gradient],
            [slot.mean],
            [slot.square],
            [],
            [slot.steps],
            lr=lr,
            beta1=self._beta1,
            beta2=BETA2,
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


class _FastOffPolicy(OffPolicy):
    """The parts of a step that SAC and TD3 share."""

    def optimizer_for(self, parameters: Iterable[nn.Parameter]) -> Adam:
        return _VectorAdam(parameters)

    @cached_property
    def _policy(self) -> Backprop:
        return Backprop(self.policy.body)

    @cached_property
    def _critics(self) -> Backprop:
        return Backprop(self.critics.body)

    @cached_property
    def _target_critics(self) -> Backprop:
        return Backprop(self.target_critics.network.body)

    def _outputs(self, policy: Backprop, obs: Tensor) -> tuple[Tensor, list[Layer]]:
        """As `Policies.forward`."""
        out, trace = policy.forward(self.policy.split_features(obs))
        return self.policy.join_outputs(out), trace

    def _values(
        self, critics: Backprop, state: Tensor, action: Tensor
    ) -> tuple[Tensor, list[Layer]]:
        """As `Critics.forward`."""
        copies, agents = self.critics.copies, self.critics.agents
        q, trace = critics.forward(torch.cat([state, action], 1).expand(copies * agents, -1, -1))
        return q.view(copies, agents, -1), trace

    def _step_critics(self, batch: Batch, target: Tensor, lr: float) -> Learned:
        """As `fit_critics`."""
        q, trace = self._values(self._critics, batch.state, batch.action)
        td_error = q - target
        weighted = td_error * batch.weight.T
        at_q = weighted * (2 / td_error.numel())
        gradient = self._critics.parameter_gradient(trace, at_q.flatten(0, 1)[..., None])
        self.critic_optimizer.step(gradient, lr, self._settings.max_grad_norm)
        return Learned(td_error, {"critic_loss": weighted * td_error})

    def _step_policy(self, trace: list[Layer], at_outputs: Tensor, lr: float) -> None:
        """Moves the policies, given the gradient at their joined [B, outputs]."""
        agents, _, longest = trace[-1].weight.shape
        if agents > 1:
            padded = at_outputs.new_zeros(len(at_outputs), agents * longest)
            at_outputs = padded.index_copy_(1, self.policy.join, at_outputs)
        by_agent = at_outputs.view(-1, agents, longest).transpose(0, 1)
        gradient = self._policy.parameter_gradient(trace, by_agent)
        self.policy_optimizer.step(gradient, lr, self._settings.max_grad_norm)


class FastSAC(_FastOffPolicy, SAC):
    @torch.inference_mode()
    def learn(self, batch: Batch, lr: float) -> Learned:
        count, actions = batch.action.shape
        temperature = self.log_temperature.exp()

        # One pass of the policy serves both observations.
        out, policy_trace = self._outputs(self._policy, torch.cat([batch.obs, batch.next_obs]))
        noise = self.normal(2 * count, actions)
        both_actions, both_log_probs = squashed_sample(out, noise)
        action, next_action = both_actions.chunk(2)
        log_prob, next_log_prob = both_log_probs.chunk(2)

        next_q, _ = self._values(self._target_critics, batch.next_state, next_action)
        soft_q = next_q - temperature * next_log_prob
        target = double_q_target(batch.reward.T, batch.discount.T, soft_q)
        td_error, metrics = self._step_critics(batch, target, lr)
        self.target_critics.follow(self.settings.tau)

        q, critic_trace = self._values(self._critics, batch.state, action)
        q = q.view(-1, count, 1)
        lowest, which = q.min(dim=0, keepdim=True)
        at_q = torch.zeros_like(q).scatter_(0, which, -1.0)
        at_action = self._critics.input_gradient(critic_trace, at_q, actions).sum(dim=0)
        at_out = _through_squash(out[:count], noise[:count], action, at_action, temperature)
        policy_trace = [Layer(layer.inputs[:, :count], layer.weight) for layer in policy_trace]
        self._step_policy(policy_trace, at_out.div_(count), lr)

        entropy = -log_prob.mean(dim=0, keepdim=True)
        at_log_temperature = entropy - self.target_entropy
        self.temperature_optimizer.step(at_log_temperature, lr, self.settings.max_grad_norm)

        metrics |= {"policy_loss": temperature * log_prob - lowest.view(-1), "q": lowest}
        return Learned(td_error, metrics | {"entropy": entropy, "temperature": temperature})


class FastTD3(_FastOffPolicy, TD3):
    @cached_property
    def _target_policy(self) -> Backprop:
        return Backprop(self.target_policy.network)

    @torch.inference_mode()
    def learn(self, batch: Batch, lr: float) -> Learned:
        settings = self.settings

        next_out, _ = self._outputs(self._target_policy, batch.next_obs)
        next_action = self.target_action(next_out, batch)
        next_q, _ = self._values(self._target_critics, batch.next_state, next_action)
        target = double_q_target(batch.reward.T, batch.discount.T, next_q)
        td_error, metrics = self._step_critics(batch, target, lr)
        if self.gradient_steps % settings.policy_delay:
            return Learned(td_error, metrics)

        out, policy_trace = self._outputs(self._policy, batch.obs)
        action, to_outputs = (
            _gumbel_softmax(self.choices, out, self.noise) if self.choices else _tanh(out)
        )
        actions = torch.where(self.owns, action, batch.action)
        states = batch.state.expand(len(actions), -1, -1)
        q, critic_trace = self._critics.forward(torch.cat([states, actions], dim=2))
        slopes = self._critics.input_gradient(critic_trace, torch.ones_like(q), out.shape[1])
        at_out = to_outputs((slopes * self.owns).sum(dim=0)) / -q.numel()
        at_out.add_(out, alpha=2 * settings.output_penalty / out.numel())
        plays = batch.weight > 0
        in_play = self.policy.by_output(plays)
        self._step_policy(policy_trace, at_out * in_play, lr)

        self.move_targets()
        penalty = settings.output_penalty * saturation_loss(out, in_play)
        policy_loss = deterministic_policy_loss(q.squeeze(2), plays.T) + penalty
        return Learned(td_error, metrics | {"policy_loss": policy_loss, "q": q})


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. A CPU's library takes several times as long for a narrow result as for a flat one."""
    members, inner, width = b.shape
    if inner == 1:
        return a * b
    if width == 1:
        return torch.bmm(b.reshape(members, 1, inner), a.mT).view(members, -1, 1)
    return torch.bmm(a, b)


def _through_activation(activation: str, gradient: Tensor, output: Tensor) -> Tensor:
    """The gradient at an activation's input. It overwrites the `gradient` at its output."""
    aten = torch.ops.aten
    if activation == "tanh":
        return aten.tanh_backward.grad_input(gradient, output, grad_input=gradient)
    if activation == "relu":
        return aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)
    return gradient.addcmul_(gradient, output.clamp(max=0))


def _through_squash(
    out: Tensor, noise: Tensor, action: Tensor, at_action: Tensor, at_log_prob: Tensor
) -> Tensor:
    """The gradient at `out`, from the gradients at the results of `squashed_sample(out, noise)`."""
    log_std = out[:, noise.shape[1] :]
    clamped = log_std.clamp(*LOG_STD_RANGE)
    at_mean = torch.addcmul(at_action, action, 2 * at_log_prob - at_action * action)
    at_log_std = (at_mean * clamped.exp() * noise - at_log_prob) * (clamped == log_std)
    return torch.cat([at_mean, at_log_std], dim=1)


def _tanh(out: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The action, and a function from the gradient at the action to the gradient at `out`."""
    action = out.tanh()
    return action, lambda gradient: gradient * (1 - action.square())


def _gumbel_softmax(
    choices: Choices, out: Tensor, generator: torch.Generator
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """As `_tanh`, for `Choices.gumbel_softmax`."""
    logits = out[:, choices.index] + choices.padding
    is_choice = choices.padding == 0
    uniform = torch.rand(logits.shape, generator=generator, device=out.device)
    noisy = logits - uniform.clamp_(min=1e-20).log_().neg_().log_()
    one_hot = torch.zeros_like(noisy).scatter_(2, noisy.argmax(dim=2, keepdim=True), 1.0)

    def to_outputs(gradient: Tensor) -> Tensor:
        soft, padded = noisy.softmax(dim=2), gradient[:, choices.index]
        centred = padded - (soft * padded).sum(dim=2, keepdim=True)
        return (soft * centred)[:, is_choice]

    return one_hot[:, is_choice], to_outputs
