"""TD3 (Fujimoto et al., 2018). With several agents it is MADDPG (Lowe et al., 2017) on TD3."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from onstage_learner.algorithms.off_policy.algorithm import Batch, OffPolicy
from onstage_learner.algorithms.off_policy.networks import Target
from onstage_learner.algorithms.off_policy.settings import TD3Settings
from onstage_learner.feed import Feed
from onstage_learner.models.distributions import Choices
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance

_NOISE_CUT = 2.5


class TD3(OffPolicy):
    def __init__(
        self, settings: TD3Settings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        choices = spec.action.choices
        head, copies = "categorical" if choices else "deterministic", 1 + settings.twin
        super().__init__(settings, spec, generator, device, head, copies)
        self.settings = settings
        self.policy.log_std = math.log(settings.noise)
        self.target_policy = Target(self.policy.body)
        self._choices = Choices(choices).to(device) if choices else None
        agents = torch.arange(len(spec.agents) or 1, device=device)
        self._own = self.policy.owner == agents[:, None, None]  # [agents, 1, actions]

    def guidance(self, feed: Feed) -> Guidance:
        if self._choices and self.gradient_steps:
            return Guidance(random=self.settings.noise, random_hold=8)
        return super().guidance(feed)

    def act(self, out: Tensor, noise: float = 0.0) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """From the policies' outputs to actions as critics take them, and a gradient's way back."""
        if self._choices:
            return self._choices.gumbel_softmax(out, self.noise)
        action = mean = out.tanh()
        if noise:
            cut = self.normal(out).clamp_(-_NOISE_CUT, _NOISE_CUT)
            action = mean.add(cut, alpha=noise).clamp_(-1, 1)
        return action, lambda gradient: gradient * (1 - mean.square())

    def learn(self, batch: Batch, lr: float) -> tuple[Tensor, dict[str, Tensor]]:
        s = self.settings
        out = self.policy(batch.next_obs, self.target_policy.network)
        action = self.act(out, s.target_noise)[0] * self.by_action(batch.plays_next)
        value = self.target_critics.network(batch.next_state, action).amin(dim=0)
        error, critic_loss = self.fit_critics(batch, value, lr)
        if self.gradient_steps % s.policy_delay:
            return error, {"critic_loss": critic_loss}

        # Each agent's critic judges that agent's new action, beside what the others really did.
        out, trace = self.policy.trace(batch.obs)
        action, back = self.act(out)
        q, slopes = self.critics.first(batch.state, torch.where(self._own, action, batch.action))
        plays = batch.weight > 0
        acts = self.by_action(plays)
        policy_loss = s.output_penalty * (out.square() * acts).mean() - (q * plays.T).mean()
        at_outputs = back((slopes * self._own).sum(dim=0)) / -q.numel()
        at_outputs.add_(out, alpha=2 * s.output_penalty / out.numel())
        gradient = self.policy.weight_gradient(trace, at_outputs * acts)
        self.policy_optimizer.step(gradient, lr, s.max_grad_norm)

        share = 1 - (1 - s.tau) ** s.policy_delay
        self.target_critics.follow(self.critic_optimizer.flat, share)
        self.target_policy.follow(self.policy_optimizer.flat, share)
        return error, {"critic_loss": critic_loss, "policy_loss": policy_loss, "q": q}
