"""TD3 (Fujimoto et al., 2018). With several agents it is MADDPG (Lowe et al., 2017) on TD3."""

import math

import torch
from torch import Tensor

from onstage_learner.algorithms.off_policy.actor_critic import ActorCritic
from onstage_learner.algorithms.off_policy.algorithm import Learned
from onstage_learner.algorithms.off_policy.networks import Target
from onstage_learner.algorithms.off_policy.settings import TD3Settings
from onstage_learner.algorithms.off_policy.transitions import Batch
from onstage_learner.feed import Feed
from onstage_learner.models.distributions import Choices
from onstage_learner.ops.action_values import (
    deterministic_policy_loss,
    double_q_target,
    saturation_loss,
    smoothed_action,
)
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance


class TD3(ActorCritic):
    """Discrete actions reach the critics as Gumbel-softmax samples.

    Attributes:
        owns: [agents, 1, actions]: which elements of the joint action are each agent's.
    """

    def __init__(
        self,
        settings: TD3Settings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        choices = spec.action.choices
        head = "categorical" if choices else "deterministic"
        copies = 2 if settings.twin else 1
        super().__init__(settings, spec, generator, device, head, copies)
        self.settings = settings
        self.policy.log_std = math.log(settings.noise)
        self.target_policy = Target(self.policy.body)
        self.target_encoders = Target(self.policy.encoders)
        self.choices = Choices(choices).to(device) if choices else None
        agents = torch.arange(self.critics.agents, device=device)
        self.owns = self.policy.owner == agents[:, None, None]

    def learn(self, batch: Batch, lr: float) -> Learned:
        settings = self.settings

        # The critics learn the reward, plus the value of the target policies' next action.
        with torch.no_grad():
            next_action = self.target_action(self._target_outputs(batch.next_obs), batch)
            next_q = self.target_critics.network(batch.next_state, next_action)
            target = double_q_target(batch.reward.T, batch.discount.T, next_q)
        with self.critics.encoders.training_mode():
            encoded = self.critics.encode(batch.state)
        q = self.critics.values(encoded, batch.action)
        td_error, metrics = self.fit_critics(batch, q, target, lr)
        if not self.is_due():
            return Learned(td_error, metrics)

        # Each agent's first critic judges that agent's new action, beside what the others did.
        with self.policy.encoders.training_mode():
            out = self.policy(batch.obs)
        action = self.choices.gumbel_softmax(out, self.uniform) if self.choices else out.tanh()
        joint_actions = torch.where(self.owns, action, batch.action)
        q = self.critics.first_values(encoded.detach(), joint_actions)
        plays = batch.weight > 0
        penalty = settings.output_penalty * saturation_loss(out, self.policy.by_output(plays))
        policy_loss = deterministic_policy_loss(q, plays.T) + penalty
        self.policy_optimizer.minimize(policy_loss, lr, settings.max_grad_norm)

        self.move_targets()
        return Learned(td_error, metrics | {"policy_loss": policy_loss.detach(), "q": q.detach()})

    def is_due(self) -> bool:
        return self.gradient_steps % self.settings.policy_delay == 0

    def _target_outputs(self, obs: Tensor) -> Tensor:
        """As `self.policy(obs)`, with the target networks."""
        inputs = self.policy.split_features(self.target_encoders.network(obs))
        return self.policy.join_outputs(self.target_policy.network(inputs))

    def target_action(self, out: Tensor, batch: Batch) -> Tensor:
        """A noisy action from the target policies' outputs. Zero for an agent that is out."""
        if self.choices:
            action = self.choices.gumbel_softmax(out, self.uniform)
        else:
            noise = self.normal(*out.shape)
            action = smoothed_action(out.tanh(), noise, self.settings.target_noise)
        return action * self.policy.by_output(batch.plays_next)

    def move_targets(self) -> None:
        """Moves them by `tau` for each gradient step since they last moved."""
        share = 1 - (1 - self.settings.tau) ** self.settings.policy_delay
        for target in (self.target_critics, self.target_policy, self.target_encoders):
            target.follow(share)

    def guidance(self, feed: Feed) -> Guidance:
        """Actors explore discrete actions by sometimes taking a random one."""
        if self.choices and self.gradient_steps:
            return Guidance(random=self.settings.noise, random_hold=8)
        return super().guidance(feed)
