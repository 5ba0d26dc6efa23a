"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.algorithm import Batch, OffPolicy
from onstage_learner.algorithms.off_policy.settings import SACSettings
from onstage_learner.distributions import squashed_sample
from onstage_learner.optimizer import Adam
from onstage_protos.specs import EnvSpec


class SAC(OffPolicy):
    def __init__(
        self, settings: SACSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(settings, spec, generator, device, last="squash", copies=2)
        self.settings = settings
        first = torch.tensor([math.log(settings.initial_temperature)], device=device)
        self.log_temperature = nn.Parameter(first)
        self.temperature_optimizer = Adam([self.log_temperature])

    def learn(self, batch: Batch, lr: float) -> tuple[Tensor, dict[str, Tensor]]:
        s, temperature = self.settings, self.log_temperature.detach().exp()
        with torch.no_grad():
            noise = self.normal(batch.action)
            action, log_prob = squashed_sample(self.policy(batch.next_obs), noise)
            value = self.target_critics.network(batch.next_state, action).amin(dim=0)
        error, critic_loss = self.fit_critics(batch, value - temperature * log_prob, lr)
        self.target_critics.follow(self.critic_optimizer.flat, s.tau)

        action, log_prob = squashed_sample(self.policy(batch.obs), self.normal(batch.action))
        q = torch.minimum(*self.critics(batch.state, action))
        policy_loss = (temperature * log_prob - q).mean()
        self.policy_optimizer.minimize(policy_loss, lr, s.max_grad_norm)

        entropy = -log_prob.detach().mean()
        excess = entropy - s.target_entropy * action.shape[1]
        self.temperature_optimizer.step(excess[None], lr, s.max_grad_norm)
        figures = {"critic_loss": critic_loss, "policy_loss": policy_loss, "q": q}
        return error, figures | {"entropy": entropy, "temperature": temperature}
