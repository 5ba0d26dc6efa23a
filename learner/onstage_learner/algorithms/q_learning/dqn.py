"""DQN (Mnih et al., 2015) with what Ape-X (Horgan et al., 2018) adds to it.

That is double Q-learning, a dueling network, n-step targets and prioritized replay. Ape-X's range
of exploration rates is in the head `epsilon_greedy`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from onstage_learner.algorithms.off_policy.algorithm import Learned, OffPolicy
from onstage_learner.algorithms.off_policy.networks import Target
from onstage_learner.algorithms.q_learning.network import QNetwork, QPolicy
from onstage_learner.algorithms.q_learning.settings import DQNSettings
from onstage_learner.feed import Feed
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.ops.action_values import best_action, critic_loss, q_learning_target
from onstage_learner.ops.returns import n_step_returns
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.specs import ACTION_MASK, EnvSpec

_NUMBERS_AT_ONCE = 1 << 20
"""Small observations are gathered for many batches at once, and large ones for one at a time."""


class Batch(NamedTuple):
    """Transitions. Each field has a leading axis of B steps.

    Attributes:
        obs: as `Normalizer.pack` gives them: normalized, but with frames still uint8.
        action: [B, 1].
        reward: a target is reward + discount x the value of `next_obs`.
        weight: the importance weight.
        next_allowed: [B, actions]: the action mask of `next_obs`, if the env has one.
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    weight: Tensor
    next_obs: Tensor
    next_allowed: Tensor | None = None


class DQN(OffPolicy[Batch]):
    policy: QPolicy
    POLICY_STATE = ("",)  # It never looks at the group `critic`, so all of it is kept.
    POOL_BYTES = 64 << 20  # More than the others, as its pools stay in the env's own dtypes.

    def __init__(
        self, settings: DQNSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(settings, spec, generator, device)
        self.settings = settings
        self.policy = QPolicy(settings, spec, QNetwork(settings, spec, generator, device))
        self.to(device)
        self.optimizer = self.make_optimizer()
        self.target = Target(self.policy.network)

    def make_optimizer(self) -> Adam:
        return DirectAdam(self.policy.parameters())

    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        metrics = super().update(feed, env_steps)
        if self.gradient_steps:
            metrics |= self.policy.schedule_exploration(env_steps)
        return metrics

    def learn(self, batch: Batch, lr: float) -> Learned:
        network = self.policy.network

        # The target network values the next action, which the network itself chooses.
        with torch.no_grad():
            next_q = self.target.network(batch.next_obs)
            chooser = network(batch.next_obs) if self.settings.double else next_q
            next_action = best_action(chooser, batch.next_allowed)
            target = q_learning_target(batch.reward, batch.discount, next_q, next_action)

        with network.encoders.training_mode():
            q = network(batch.obs).gather(1, batch.action).squeeze(1)
        td_error = q - target
        loss = critic_loss(td_error, batch.weight)
        self.optimizer.minimize(loss, lr, self.settings.max_grad_norm)

        self.move_target()
        return Learned(td_error.detach(), {"critic_loss": loss.detach(), "q": q.detach()})

    def is_due(self) -> bool:
        return self.gradient_steps % self.settings.target_period == 0

    def move_target(self) -> None:
        if self.is_due():
            self.target.follow(self.settings.tau)

    def batches(self, snippets: Snippets, weights: Tensor, rows: Tensor) -> Iterator[Batch]:
        """Observations stay in the env's own dtypes until a batch needs them."""
        settings, normalizer = self.settings, self.policy.normalizer
        columns = self.step_columns(snippets)
        rewards, discounts, reached = n_step_returns(
            r_t=columns["reward"][..., None],
            discount_t=settings.gamma * ~columns["terminated"][..., None],
            ends_t=columns["terminated"] | columns["truncated"],
            n=settings.n_steps,
        )
        bodies = self.policy.network.body, self.target.network.body
        self.reward_unit(rewards[columns["valid"]], bodies)
        rewards = rewards / self.reward_unit.unit

        valid_steps, batch_size = columns["valid"].nonzero(), rows.shape[1]
        at_once = max(1, _NUMBERS_AT_ONCE // (batch_size * normalizer.size))
        for some_rows in rows.split(at_once):
            snippet, t = valid_steps[some_rows.flatten()].unbind(1)
            parts = self._observations_at(snippets, snippet, t)
            next_parts = self._observations_at(snippets, snippet, reached[snippet, t])
            fields = [
                normalizer.pack(parts, update=True),
                columns["action"][snippet, t].long(),
                rewards[snippet, t, 0],
                discounts[snippet, t, 0],
                weights[snippet],
                normalizer.pack(next_parts),
            ]
            if self._spec.masked:
                fields.append(next_parts[ACTION_MASK])
            for batch in zip(*(field.split(batch_size) for field in fields), strict=True):
                yield Batch(*batch)

    def _observations_at(self, snippets: Snippets, snippet: Tensor, t: Tensor) -> dict[str, Tensor]:
        return self.observations(snippets, (snippet.cpu().numpy(), t.cpu().numpy()))
