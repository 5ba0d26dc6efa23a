"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.algorithm import Batch, OffPolicy
from onstage_learner.algorithms.off_policy.settings import SACSettings
from onstage_learner.models.distributions import squashed_gradient, squashed_sample
from onstage_learner.models.optimizer import Adam
from onstage_protos.data.specs import EnvSpec


class SAC(OffPolicy):
    def __init__(
        self, settings: SACSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(settings, spec, generator, device, head="squashed", copies=2)
        self.settings = settings
        first = torch.tensor([math.log(settings.initial_temperature)], device=device)
        self.log_temperature = nn.Parameter(first)
        self.temperature_optimizer = Adam([self.log_temperature])

    def learn(self, batch: Batch, lr: float) -> tuple[Tensor, dict[str, Tensor]]:
        s, temperature, count = self.settings, self.log_temperature.exp(), len(batch.obs)
        both, trace = self.policy.trace(torch.cat([batch.obs, batch.next_obs]))
        noise = self.normal(both[:, : batch.action.shape[1]])
        (action, next_action), (log_prob, next_log_prob) = (
            drawn.chunk(2) for drawn in squashed_sample(both, noise)
        )
        value = self.target_critics.network(batch.next_state, next_action).amin(dim=0)
        error, critic_loss = self.fit_critics(batch, value - temperature * next_log_prob, lr)
        self.target_critics.follow(self.critic_optimizer.flat, s.tau)

        q, slope = self.critics.lowest(batch.state, action)
        policy_loss = temperature * log_prob - q
        at_outputs = squashed_gradient(both[:count], noise[:count], action, -slope, temperature)
        trace = [(x[:, :count], weight) for x, weight in trace]
        gradient = self.policy.weight_gradient(trace, at_outputs.div_(count))
        self.policy_optimizer.step(gradient, lr, s.max_grad_norm)

        entropy = -log_prob.mean(dim=0, keepdim=True)
        excess = entropy - s.target_entropy * action.shape[1]
        self.temperature_optimizer.step(excess, lr, s.max_grad_norm)
        metrics = {"critic_loss": critic_loss, "policy_loss": policy_loss, "q": q}
        return error, metrics | {"entropy": entropy, "temperature": temperature}
