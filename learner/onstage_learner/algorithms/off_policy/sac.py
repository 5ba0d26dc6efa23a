"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.actor_critic import ActorCritic
from onstage_learner.algorithms.off_policy.algorithm import Learned
from onstage_learner.algorithms.off_policy.settings import SACSettings
from onstage_learner.algorithms.off_policy.transitions import Batch
from onstage_learner.models.distributions import squashed_sample
from onstage_learner.ops.action_values import double_q_target, soft_policy_loss, temperature_loss
from onstage_protos.data.specs import EnvSpec


class SAC(ActorCritic):
    def __init__(
        self,
        settings: SACSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(settings, spec, generator, device, head="squashed", copies=2)
        self.settings = settings
        self.target_entropy = settings.target_entropy * spec.action.elements
        initial = torch.tensor([math.log(settings.initial_temperature)], device=device)
        self.log_temperature = nn.Parameter(initial)
        self.temperature_optimizer = self.optimizer_for([self.log_temperature])

    def learn(self, batch: Batch, lr: float) -> Learned:
        max_norm = self.settings.max_grad_norm
        temperature = self.log_temperature.detach().exp()
        noise, next_noise = self.normal(2, *batch.action.shape)

        # The critics learn the reward, plus the value and the entropy of the policy's next action.
        with torch.no_grad():
            next_action, next_log_prob = squashed_sample(self.policy(batch.next_obs), next_noise)
            next_q = self.target_critics.network(batch.next_state, next_action)
            soft_q = next_q - temperature * next_log_prob
            target = double_q_target(batch.reward.T, batch.discount.T, soft_q)
        with self.critics.encoders.training_mode():
            encoded = self.critics.encode(batch.state)
        q = self.critics.values(encoded, batch.action)
        td_error, metrics = self.fit_critics(batch, q, target, lr)
        self.target_critics.follow(self.settings.tau)

        # The policy learns through the critics, which its loss leaves as they are. Their
        # encoders need not run again.
        with self.policy.encoders.training_mode():
            action, log_prob = squashed_sample(self.policy(batch.obs), noise)
        q = self.critics.values(encoded.detach(), action)
        policy_loss = soft_policy_loss(q, log_prob, temperature)
        self.policy_optimizer.minimize(policy_loss, lr, max_norm)

        metrics |= {"policy_loss": policy_loss.detach(), "q": q.detach().amin(dim=0)}
        return Learned(td_error, metrics | self.fit_temperature(log_prob, lr))

    def fit_temperature(self, log_prob: Tensor, lr: float) -> dict[str, Tensor]:
        """It holds the policy's entropy at its target. Returns both, as they were."""
        entropy, temperature = -log_prob.detach().mean(), self.log_temperature.detach().exp()
        loss = temperature_loss(self.log_temperature, entropy, self.target_entropy)
        self.temperature_optimizer.minimize(loss, lr, self.settings.max_grad_norm)
        return {"entropy": entropy, "temperature": temperature}
