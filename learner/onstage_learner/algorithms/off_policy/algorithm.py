"""What SAC, TD3 and MADDPG share: their networks, and the loop from replay to gradient steps."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.off_policy.networks import (
    Critics,
    Policies,
    Target,
    extra_size,
    observation_sizes,
)
from onstage_learner.algorithms.off_policy.pool import Pool, pool_count
from onstage_learner.algorithms.off_policy.settings import TRANSITIONS, OffPolicySettings
from onstage_learner.algorithms.off_policy.transitions import Batch, Observed, n_step_transitions
from onstage_learner.feed import Feed
from onstage_learner.models.encoders.encoder import make_normalizer
from onstage_learner.models.mlp import inner_type
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.reward_unit import RewardUnit
from onstage_learner.ops.action_values import critic_loss
from onstage_protos.data.snippets import REAL, Snippets
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance

_ALWAYS = 50.0
"""A chance of random actions that is certain, even in an episode that takes a fiftieth of it."""


class Learned(NamedTuple):
    """What a gradient step found.

    Attributes:
        td_error: [copies, agents, B].
        metrics: tensors whose means are reported.
    """

    td_error: Tensor
    metrics: dict[str, Tensor]


class OffPolicy(Algorithm):
    """A subclass defines `learn`, which is one gradient step.

    Args:
        head: what the policies' outputs mean, by its name in heads.py.
        copies: how many critics each agent has.
    """

    policy: Policies
    # The last is the count of gradient steps, without which actors would begin at random.
    POLICY_STATE = ("policy.", "target_policy.", "target_encoders.", "_extra_state")

    def __init__(
        self,
        settings: OffPolicySettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
        head: str,
        copies: int,
    ) -> None:
        super().__init__(generator, device)
        self._settings, self._spec = settings, spec
        self.gradient_steps = 0
        self._steps_seen = self._snippets_stored = self._snippets_sampled = 0

        inner = inner_type(settings.precision, settings.hidden, device)
        self.policy = Policies(settings, spec, head, generator, inner)
        self.critics = Critics(settings, spec, copies, generator, inner)
        has_critic_group = extra_size(spec) > 0 and not spec.agents
        self.extra_normalizer = (
            make_normalizer(settings, {}, spec.parts("critic")) if has_critic_group else None
        )
        self.reward_unit = RewardUnit()
        self.to(device)

        self.policy_optimizer = self.optimizer_for(self.policy.parameters())
        self.critic_optimizer = self.optimizer_for(self.critics.parameters())
        self.target_critics = Target(self.critics)
        seed = int(torch.randint(1 << 62, (), generator=generator))
        self.noise = torch.Generator(device).manual_seed(seed)

    def optimizer_for(self, parameters: Iterable[nn.Parameter]) -> Adam:
        return Adam(parameters)

    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        """Waits for `new_steps` from actors, and then learns from `replay_ratio` times as many."""
        settings = self._settings
        new_snippets = settings.snippets_per_update()
        feed.await_new(new_snippets)
        self._steps_seen += settings.new_steps
        sizes = feed.sizes()
        steps_held = (sizes[TRANSITIONS] + sizes[REAL]) * settings.snippet_length
        # Steps seen count too, since shards that few actors use may never hold `warm_up`.
        if max(self._steps_seen, steps_held) < settings.warm_up:
            return {}
        self._snippets_stored += new_snippets

        lr = settings.lr_at(env_steps)
        wanted = new_snippets * settings.replay_ratio
        pools = pool_count(settings, wanted, feed.dtype.itemsize)
        metrics: dict[str, Tensor] = {}
        for _ in range(pools):
            pool = Pool(feed, settings, settings.shares(sizes), wanted / pools)
            self._snippets_sampled += pool.drawn_count
            if len(pool.snippets):
                metrics |= self._learn_from(pool, feed, lr)

        return {name: value.mean().item() for name, value in metrics.items()} | {
            "gradient_steps": self.gradient_steps,
            "lr": lr,
            "reward_unit": self.reward_unit.unit.item(),
            "replay_ratio": self._snippets_sampled / self._snippets_stored,
        }

    def _learn_from(self, pool: Pool, feed: Feed, lr: float) -> dict[str, Tensor]:
        """Takes a gradient step on each of the pool's batches. Returns the latest metrics."""
        feed.note_lag(pool.snippets)
        weights = self.tensor(pool.importance_weights()).float()
        transitions = self.transitions(pool.snippets, weights)
        rows = pool.batch_rows(self.generator).to(self.device)
        shuffled = Batch._make(column.index_select(0, rows.flatten()) for column in transitions)
        batches = zip(*(column.split(rows.shape[1]) for column in shuffled), strict=True)

        metrics: dict[str, Tensor] = {}
        td_errors = []
        for batch in map(Batch._make, batches):
            feed.attend()
            self.gradient_steps += 1
            learned = self.learn(batch, lr)
            metrics |= learned.metrics
            td_errors.append(learned.td_error)

        if self._settings.priority_exponent:
            plays = shuffled.weight.T > 0
            error = (torch.cat(td_errors, dim=2).abs() * plays).mean(dim=(0, 1))
            pool.prioritize(shuffled.snippet, error)
        return metrics

    @abstractmethod
    def learn(self, batch: Batch, lr: float) -> Learned:
        """Takes one gradient step."""

    def fit_critics(self, batch: Batch, q: Tensor, target: Tensor, lr: float) -> Learned:
        """Moves the critics' [copies, agents, B] values `q` toward the [agents, B] `target`."""
        td_error = q - target
        loss = critic_loss(td_error, batch.weight.T)
        self.critic_optimizer.minimize(loss, lr, self._settings.max_grad_norm)
        return Learned(td_error.detach(), {"critic_loss": loss.detach()})

    @torch.no_grad()
    def transitions(self, snippets: Snippets, weights: Tensor) -> Batch:
        """The valid steps of `snippets`, which have one of `weights` each.

        The normalizers and the reward unit take them in too.
        """
        columns = self.step_columns(snippets)
        observed = self._observe(self.observations(snippets))
        batch = n_step_transitions(columns, observed, weights, self._spec.action, self._settings)
        critics = self.critics.body, self.target_critics.network.body
        return batch._replace(
            action=batch.action * self.policy.by_output(batch.weight > 0),
            reward=self.reward_unit(batch.reward, critics),
        )

    def _observe(self, parts: dict[str, Tensor]) -> Observed:
        obs = self.policy.normalizer.update_and_apply(parts)
        if self._spec.agents:
            plays = parts["critic"]
            sizes = torch.tensor(observation_sizes(self._spec), device=self.device)
            in_play = plays.repeat_interleave(sizes, dim=2)
            return Observed(obs, torch.cat([obs * in_play, plays], dim=2), plays)
        state = obs
        if self.extra_normalizer:
            extra = self.extra_normalizer.update_and_apply(parts)
            state = torch.cat([obs, extra], dim=2)
        return Observed(obs, state, plays=torch.ones_like(obs[..., :1]))

    def normal(self, *shape: int) -> Tensor:
        """Standard normal noise."""
        return torch.randn(shape, generator=self.noise, device=self.device)

    def guidance(self, feed: Feed) -> Guidance:
        """Actors act at random until the first gradient step."""
        if self.gradient_steps:
            return Guidance()
        return Guidance(random=_ALWAYS, random_hold=self._settings.warm_up_hold)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.gradient_steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.gradient_steps = int(state)
