"""PQN (Gallici et al., 2024): Q-learning on fresh data, with no replay and no target network.

LayerNorm keeps it stable, and its targets are Peng's Q(lambda) returns.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.q_learning.network import QNetwork, QPolicy
from onstage_learner.algorithms.q_learning.settings import PQNSettings
from onstage_learner.feed import Feed
from onstage_learner.models.cuda_graphs import StepGraphs
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.models.reward_unit import RewardUnit
from onstage_learner.ops.action_values import best_action
from onstage_learner.ops.advantages import gae
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.specs import ACTION_MASK, EnvSpec


class Steps(NamedTuple):
    """The valid steps of a batch: [N, size] normalized, [N, 1] and [N]."""

    obs: Tensor
    action: Tensor
    target: Tensor


class PQN(Algorithm):
    policy: QPolicy
    POLICY_STATE = ("",)  # It never looks at the group `critic`, so all of it is kept.

    def __init__(
        self, settings: PQNSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(generator, device)
        self.settings = settings
        network = QNetwork(settings, spec, generator, device, layer_norm=True)
        self.policy = QPolicy(settings, spec, network)
        self.reward_unit = RewardUnit()
        self.to(device)
        self.optimizer = DirectAdam(self.policy.parameters())
        self._graphs = StepGraphs(device, can_record=not network.encoders.each)

    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        s = self.settings
        count = feed.batch_size(s.snippets_per_update(), s.max_lag)
        snippets = feed.sample("queue", count, s.max_lag)
        if not snippets["valid"].any():
            return {}

        all_steps, lr = self.prepare(snippets), s.lr_at(env_steps)
        learn = partial(self._learn, lr)
        for _ in range(s.epochs):
            for steps in map(Steps._make, self.minibatches(all_steps, s.minibatch_steps)):
                feed.attend()
                loss, q = self._graphs.run(learn, steps, kind=lr)

        metrics = {"critic_loss": loss.item(), "q": q.mean().item(), "lr": lr}
        metrics["reward_unit"] = self.reward_unit.unit.item()
        return metrics | self.policy.schedule_exploration(env_steps)

    def _learn(self, lr: float, steps: Steps) -> tuple[Tensor, Tensor]:
        """Takes one gradient step. Returns the loss, and the values of the actions taken."""
        network = self.policy.network
        with network.encoders.training_mode():
            q = network(steps.obs).gather(1, steps.action).squeeze(1)
        loss = mse_loss(q, steps.target)
        self.optimizer.minimize(loss, lr, self.settings.max_grad_norm)
        return loss.detach(), q.detach()

    @torch.no_grad()
    def prepare(self, snippets: Snippets) -> Steps:
        """Updates the normalizer and the reward unit, and gives each valid step its target."""
        s, network = self.settings, self.policy.network
        columns, parts = self.step_columns(snippets), self.observations(snippets)
        valid = columns["valid"]
        obs = self.policy.normalizer.pack(parts, update=True)  # [B, T + 1, size]
        self.reward_unit(columns["reward"][valid], [network.body])
        columns["reward"] = columns["reward"] / self.reward_unit.unit

        q = network(obs.flatten(0, 1)).unflatten(0, obs.shape[:2])
        best_q = q.gather(2, best_action(q, parts.get(ACTION_MASK))).squeeze(2)
        # Q(lambda) is TD(lambda), with the best action's value as the state's.
        target, _ = gae(columns, best_q, s.gamma, s.q_lambda)
        return Steps(obs[:, :-1][valid], columns["action"][valid].long(), target[valid])
