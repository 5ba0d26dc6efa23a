"""The gradient steps of sac.py and td3.py, with the backward pass written out up to any encoder.

With layers this small, autograd's own work on a CPU is a large part of a step. Those two files
define the algorithms, and a test holds these gradients equal to theirs. A name such as `at_q` is
the gradient of the loss with respect to `q`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.actor_critic import ActorCritic
from onstage_learner.algorithms.off_policy.algorithm import Learned
from onstage_learner.algorithms.off_policy.backprop import Backprop, Layer
from onstage_learner.algorithms.off_policy.sac import SAC
from onstage_learner.algorithms.off_policy.td3 import TD3
from onstage_learner.algorithms.off_policy.transitions import Batch
from onstage_learner.models.distributions import Choices, squashed_sample
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.quick_adam import DirectAdam, VectorAdam
from onstage_learner.ops.action_values import (
    deterministic_policy_loss,
    double_q_target,
    saturation_loss,
)
from onstage_protos.data.heads import LOG_STD_RANGE


class _FastActorCritic(ActorCritic):
    """The parts of a step that SAC and TD3 share."""

    def optimizer_for(self, parameters: Iterable[nn.Parameter]) -> Adam:
        owned = list(parameters)
        # An encoder's parameters are the user's, and may be frozen or have any layout.
        encoders = {*self.policy.encoders.parameters(), *self.critics.encoders.parameters()}
        return DirectAdam(owned) if encoders.intersection(owned) else VectorAdam(owned)

    def learn(self, batch: Batch, lr: float) -> Learned:
        # Inference mode is the quicker, but autograd can't be turned on within it.
        with torch.no_grad() if self.policy.encoders.each else torch.inference_mode():
            return self._learn(batch, lr)

    @abstractmethod
    def _learn(self, batch: Batch, lr: float) -> Learned: ...

    @cached_property
    def _policy(self) -> Backprop:
        return Backprop(self.policy.body, self.policy.encoders.parameters())

    @cached_property
    def _critics(self) -> Backprop:
        return Backprop(self.critics.body, self.critics.encoders.parameters())

    @cached_property
    def _target_critics(self) -> Backprop:
        return Backprop(self.target_critics.network.body)

    def _policy_features(self, obs: Tensor) -> Tensor:
        """The policy stack's inputs, for the loss that trains their encoders."""
        with torch.enable_grad(), self.policy.encoders.training_mode():
            return self.policy.split_features(self.policy.encoders(obs))

    def _critic_features(self, state: Tensor) -> Tensor:
        """The encoded state, for the loss that trains its encoders."""
        with torch.enable_grad(), self.critics.encoders.training_mode():
            return self.critics.encode(state)

    def _outputs(self, policy: Backprop, features: Tensor) -> tuple[Tensor, list[Layer]]:
        """As `Policies.forward`, from the stack's inputs."""
        out, trace = policy.forward(features)
        return self.policy.join_outputs(out), trace

    def _values(
        self, critics: Backprop, encoded: Tensor, action: Tensor
    ) -> tuple[Tensor, list[Layer]]:
        """As `Critics.values`."""
        copies, agents = self.critics.copies, self.critics.agents
        q, trace = critics.forward(torch.cat([encoded, action], 1).expand(copies * agents, -1, -1))
        return q.view(copies, agents, -1), trace

    def _target_values(self, state: Tensor, action: Tensor) -> Tensor:
        encoded = self.target_critics.network.encode(state)
        return self._values(self._target_critics, encoded, action)[0]

    def _step_critics(self, batch: Batch, encoded: Tensor, target: Tensor, lr: float) -> Learned:
        """As `fit_critics`."""
        q, trace = self._values(self._critics, encoded, batch.action)
        td_error = q - target
        weighted = td_error * batch.weight.T
        at_q = (weighted * (2 / td_error.numel())).flatten(0, 1)[..., None]
        self._descend(self.critic_optimizer, self._critics, trace, at_q, encoded, lr)
        return Learned(td_error, {"critic_loss": weighted * td_error})

    def _step_policy(
        self, trace: list[Layer], at_outputs: Tensor, features: Tensor, lr: float
    ) -> None:
        """Moves the policies, given the gradient at their joined [B, outputs]."""
        agents, _, longest = trace[-1].weight.shape
        if agents > 1:
            padded = at_outputs.new_zeros(len(at_outputs), agents * longest)
            at_outputs = padded.index_copy_(1, self.policy.join, at_outputs)
        at_out = at_outputs.view(-1, agents, longest).transpose(0, 1)
        self._descend(self.policy_optimizer, self._policy, trace, at_out, features, lr)

    def _descend(
        self,
        optimizer: Adam,
        stack: Backprop,
        trace: list[Layer],
        at_outputs: Tensor,
        features: Tensor,
        lr: float,
    ) -> None:
        max_norm = self._settings.max_grad_norm
        if isinstance(optimizer, VectorAdam):
            optimizer.step(stack.parameter_gradient(trace, at_outputs), lr, max_norm)
        else:
            gradients = stack.gradients_with_encoders(trace, at_outputs, features)
            optimizer.step_each(gradients, lr, max_norm)


class FastSAC(_FastActorCritic, SAC):
    def _learn(self, batch: Batch, lr: float) -> Learned:
        count, actions = batch.action.shape
        temperature = self.log_temperature.exp()

        next_features = self.policy.split_features(self.policy.encoders(batch.next_obs))
        encoded = self._critic_features(batch.state)
        features = self._policy_features(batch.obs)

        # One pass of the policy's stack serves both observations.
        out, policy_trace = self._outputs(self._policy, torch.cat([features, next_features], 1))
        noise = self.normal(2, count, actions).flatten(0, 1)
        both_actions, both_log_probs = squashed_sample(out, noise)
        action, next_action = both_actions.chunk(2)
        log_prob, next_log_prob = both_log_probs.chunk(2)

        next_q = self._target_values(batch.next_state, next_action)
        soft_q = next_q - temperature * next_log_prob
        target = double_q_target(batch.reward.T, batch.discount.T, soft_q)
        td_error, metrics = self._step_critics(batch, encoded, target, lr)
        self.target_critics.follow(self.settings.tau)

        q, critic_trace = self._values(self._critics, encoded, action)
        q = q.view(-1, count, 1)
        lowest, which = q.min(dim=0, keepdim=True)
        at_q = torch.zeros_like(q).scatter_(0, which, -1.0)
        at_action = self._critics.input_gradient(critic_trace, at_q, actions).sum(dim=0)
        at_out = _through_squash(out[:count], noise[:count], action, at_action, temperature)
        policy_trace = [Layer(layer.inputs[:, :count], layer.weight) for layer in policy_trace]
        self._step_policy(policy_trace, at_out.div_(count), features, lr)

        entropy = -log_prob.mean(dim=0, keepdim=True)
        at_log_temperature = entropy - self.target_entropy
        self.temperature_optimizer.step(at_log_temperature, lr, self.settings.max_grad_norm)

        metrics |= {"policy_loss": temperature * log_prob - lowest.view(-1), "q": lowest}
        return Learned(td_error, metrics | {"entropy": entropy, "temperature": temperature})


class FastTD3(_FastActorCritic, TD3):
    @cached_property
    def _target_policy(self) -> Backprop:
        return Backprop(self.target_policy.network)

    def _learn(self, batch: Batch, lr: float) -> Learned:
        settings = self.settings

        next_features = self.policy.split_features(self.target_encoders.network(batch.next_obs))
        next_out, _ = self._outputs(self._target_policy, next_features)
        next_action = self.target_action(next_out, batch)
        next_q = self._target_values(batch.next_state, next_action)
        target = double_q_target(batch.reward.T, batch.discount.T, next_q)
        encoded = self._critic_features(batch.state)
        td_error, metrics = self._step_critics(batch, encoded, target, lr)
        if not self.is_due():
            return Learned(td_error, metrics)

        features = self._policy_features(batch.obs)
        out, policy_trace = self._outputs(self._policy, features)
        action, to_outputs = (
            _gumbel_softmax(self.choices, out, self.uniform) if self.choices else _tanh(out)
        )
        actions = torch.where(self.owns, action, batch.action)
        states = encoded.expand(len(actions), -1, -1)
        q, critic_trace = self._critics.forward(torch.cat([states, actions], dim=2))
        slopes = self._critics.input_gradient(critic_trace, torch.ones_like(q), out.shape[1])
        at_out = to_outputs((slopes * self.owns).sum(dim=0)) / -q.numel()
        at_out.add_(out, alpha=2 * settings.output_penalty / out.numel())
        plays = batch.weight > 0
        in_play = self.policy.by_output(plays)
        self._step_policy(policy_trace, at_out * in_play, features, lr)

        self.move_targets()
        penalty = settings.output_penalty * saturation_loss(out, in_play)
        policy_loss = deterministic_policy_loss(q.squeeze(2), plays.T) + penalty
        return Learned(td_error, metrics | {"policy_loss": policy_loss, "q": q})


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
    choices: Choices, out: Tensor, draw_uniform: Callable[[torch.Size], Tensor]
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """As `_tanh`, for `Choices.gumbel_softmax`."""
    logits = out[:, choices.index] + choices.padding
    uniform = draw_uniform(logits.shape)
    noisy = logits - uniform.clamp_(min=1e-20).log_().neg_().log_()
    one_hot = torch.zeros_like(noisy).scatter_(2, noisy.argmax(dim=2, keepdim=True), 1.0)

    def to_outputs(gradient: Tensor) -> Tensor:
        soft, padded = noisy.softmax(dim=2), gradient[:, choices.index]
        centred = padded - (soft * padded).sum(dim=2, keepdim=True)
        return (soft * centred).flatten(1)[:, choices.unpadded]

    return one_hot.flatten(1)[:, choices.unpadded], to_outputs
