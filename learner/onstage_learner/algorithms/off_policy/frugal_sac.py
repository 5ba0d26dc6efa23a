"""SAC with critics that learn more from each env step, after FlashSAC (Kim et al., 2026).

They are residual networks with batch norm (Bhatt et al., 2024), and predict a distribution of the
return (Bellemare et al., 2017). The policy stays an MLP, so actors pay nothing more.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.algorithm import Learned
from onstage_learner.algorithms.off_policy.sac import SAC
from onstage_learner.algorithms.off_policy.settings import FrugalSACSettings
from onstage_learner.algorithms.off_policy.transitions import Batch
from onstage_learner.models.distributions import squashed_sample
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.models.residual import ResidualStack
from onstage_learner.ops.action_values import categorical_target, soft_policy_loss
from onstage_protos.data.specs import EnvSpec

_TOP_VALUE = 5.0
"""The critics' values go from minus this to this, in reward units."""
_LONGEST_HORIZON, _STRETCH = 1000, 32
_POLICY_LOSS_SCALE = 10
"""Values are small in these units, and the policy's gradients would be near Adam's epsilon."""


class FrugalSAC(SAC):
    settings: FrugalSACSettings
    values: Tensor

    def __init__(
        self,
        settings: FrugalSACSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        self.settings = settings
        super().__init__(settings, spec, generator, device)
        values = torch.linspace(-_TOP_VALUE, _TOP_VALUE, settings.bins, device=device)
        self.register_buffer("values", values, persistent=False)

    def critic_body(self, inputs: int, members: int) -> nn.Module:
        sizes = [inputs, *self.settings.critic_hidden, self.settings.bins]
        return ResidualStack(sizes, members, self.generator)

    def optimizer_for(self, parameters: Iterable[nn.Parameter]) -> Adam:
        return DirectAdam(parameters)

    def in_reward_units(self, rewards: Tensor) -> Tensor:
        """The unit grows to fit the return if the best-paid stretch of steps went on for ever."""
        s, sizes = self.settings, rewards.abs().flatten()
        horizon = 1 / max(1 - s.gamma**s.n_steps, s.n_steps / _LONGEST_HORIZON)
        stretches = nn.functional.avg_pool1d(sizes[None], min(_STRETCH, len(sizes)))
        top_return = torch.maximum(horizon * stretches.max(), sizes.max())
        return self.reward_unit.at_least(rewards, top_return / _TOP_VALUE)

    def is_due(self) -> bool:
        return self.gradient_steps % self.settings.policy_delay == 0

    def learn(self, batch: Batch, lr: float) -> Learned:
        s, critics, count = self.settings, self.critics, len(batch.action)
        temperature = self.log_temperature.detach().exp()
        noise, next_noise = self.normal(2, *batch.action.shape)

        # Both steps go through the critics as one batch, so that they are normalized alike.
        with torch.no_grad():
            next_action, next_log_prob = squashed_sample(self.policy(batch.next_obs), next_noise)
            states = torch.cat([batch.state, batch.next_state])
            actions = torch.cat([batch.action, next_action])
            trailing = self.target_critics.network
            inputs = torch.cat([trailing.encode(states), actions], dim=1)
            chances = trailing.body(inputs, by_batch=True, rows=slice(count, None)).softmax(dim=1)
            next_q = self.values @ chances
            lower = torch.where(next_q[0] < next_q[1], chances[0], chances[1])
            discount = batch.discount[:, 0]
            reward = batch.reward[:, 0] - discount * temperature * next_log_prob
            target = categorical_target(reward, discount, lower, self.values)
        with critics.encoders.training_mode():
            encoded = critics.encode(states)
        logits = critics.body(torch.cat([encoded, actions], 1), by_batch=True, rows=slice(count))
        log_chances = logits.log_softmax(dim=1)
        loss = -((target * log_chances).sum(dim=1) * batch.weight.T).mean()
        self.critic_optimizer.minimize(loss, lr, s.max_grad_norm)
        critics.body.keep_lengths()
        self.target_critics.follow(s.tau)
        td_error = (self.values @ (log_chances.detach().exp() - target))[:, None]
        metrics = {"critic_loss": loss.detach()}
        if not self.is_due():
            return Learned(td_error, metrics)

        with self.policy.encoders.training_mode():
            action, log_prob = squashed_sample(self.policy(batch.obs), noise)
        inputs = torch.cat([encoded[:count].detach(), action], dim=1)
        q = self.values @ critics.body(inputs).softmax(dim=1)
        policy_loss = soft_policy_loss(q[:, None], log_prob, temperature)
        self.policy_optimizer.minimize(_POLICY_LOSS_SCALE * policy_loss, lr, s.max_grad_norm)
        metrics |= {"policy_loss": policy_loss.detach(), "q": q.detach().amin(dim=0)}
        return Learned(td_error, metrics | self.fit_temperature(log_prob, lr))
