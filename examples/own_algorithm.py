"""An algorithm of one's own: advantage-weighted regression (Peng et al., 2019).

The policy imitates its own actions, the better ones more.

    onstage train CartPole-v1 algo.name=examples/own_algorithm.py:AWRSettings --seconds 20
"""

import torch

import onstage


class AWRSettings(onstage.OnPolicySettings):
    gamma: float = 0.98
    temperature: float = 1.0

    def build(self, spec, generator, device):
        return AWR(self, spec, generator, device)


class AWR(onstage.Algorithm):
    def __init__(self, settings, spec, generator, device):
        super().__init__(generator, device)
        self.settings = s = settings
        self.policy = onstage.PolicyNetwork.from_settings(s, spec, generator, initial_std=0.5)
        self.critic = onstage.MLP([self.policy.inputs, *s.hidden, 1], s.activation, 1, generator)
        self.optimizer = onstage.Adam(self.parameters())

    def update(self, feed, env_steps):
        s = self.settings
        count = feed.batch_size(s.snippets, max_lag=8)
        snippets = feed.sample("queue", count, max_lag=8)
        batch = self.columns(snippets)
        obs = self.policy.observe(self.observations(snippets))  # [B, T + 1, inputs]
        values = self.critic(obs).detach()[..., 0]
        batch["reward"] = (1 - s.gamma) * batch["reward"]  # To keep the values small.
        target, advantage = onstage.gae(batch, values, s.gamma, gae_lambda=0.9)

        valid = batch["valid"]
        advantage = advantage / (advantage[valid].std() + 1e-8)
        weight = torch.exp(advantage / s.temperature).clamp(max=20)
        steps = [column[valid] for column in (obs[:, :-1], batch["action"], weight, target)]
        for _ in range(4):
            for x, a, w, y in self.minibatches(steps, 256):
                policy_loss = -(w * self.policy.log_prob(x, a)).mean() / w.mean()
                value_loss = (self.critic(x)[:, 0] - y).square().mean()
                self.optimizer.minimize(policy_loss + value_loss, s.lr_at(env_steps), max_norm=1)
        return {"policy_loss": policy_loss.item(), "value_loss": value_loss.item()}
