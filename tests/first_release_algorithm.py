"""The own-algorithm example as the first release had it. Users have programs written like it."""

import torch

import onstage


class AWRSettings(onstage.AlgorithmSettings):
    gamma: float = 0.98
    temperature: float = 1.0
    snippets: int = 32

    def tables(self):
        return [onstage.Table.queue("queue", self.snippets)]

    def snippets_per_update(self):
        return self.snippets

    def build(self, spec, generator, device):
        return AWR(self, spec, generator, device)


class AWR(onstage.Algorithm):
    def __init__(self, settings, spec, generator, device):
        super().__init__(generator, device)
        self.settings = s = settings
        self.policy = onstage.PolicyNetwork(spec, s.hidden, s.activation, 0.5, generator)
        self.critic = onstage.MLP([self.policy.inputs, *s.hidden, 1], s.activation, 1, generator)
        self.optimizer = onstage.Adam(self.to(device).parameters())

    def update(self, feed, env_steps):
        s = self.settings
        batch = self.columns(feed.sample("queue", s.snippets, max_lag=8))
        obs = self.policy.observe(batch["obs.policy"])  # [B, T + 1, inputs]
        value = self.critic(obs).detach()[..., 0]

        target = value.clone()
        for t in reversed(range(s.snippet_length)):
            mixed = value[:, t + 1].lerp(target[:, t + 1], 0.9 * ~batch["truncated"][:, t])
            future = mixed * ~batch["terminated"][:, t]
            target[:, t] = (1 - s.gamma) * batch["reward"][:, t] + s.gamma * future

        valid = batch["valid"]
        obs, value, target = (each[:, :-1][valid] for each in (obs, value, target))
        advantage = (target - value) / ((target - value).std() + 1e-8)
        weight = torch.exp(advantage / s.temperature).clamp(max=20)
        for _ in range(4):
            for x, a, w, y in self.minibatches((obs, batch["action"][valid], weight, target), 256):
                policy_loss = -(w * self.policy.log_prob(x, a)).mean() / w.mean()
                value_loss = (self.critic(x)[:, 0] - y).square().mean()
                self.optimizer.minimize(policy_loss + value_loss, s.lr_at(env_steps), max_norm=1)
        return {"policy_loss": policy_loss.item(), "value_loss": value_loss.item()}
