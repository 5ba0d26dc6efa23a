"""The loop from replay to gradient steps, which DQN, SAC, TD3 and MADDPG share."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.off_policy.pool import Pool, pool_count
from onstage_learner.algorithms.off_policy.settings import TRANSITIONS, OffPolicySettings
from onstage_learner.feed import Feed
from onstage_learner.models.cuda_graphs import StepGraphs
from onstage_learner.models.encoders.graph import is_onstages
from onstage_learner.models.reward_unit import RewardUnit
from onstage_protos.data.hindsight import has_goals
from onstage_protos.data.snippets import REAL, Snippets
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.learner")

AnyBatch = TypeVar("AnyBatch", bound=tuple[Any, ...])

_ALWAYS = 50.0
"""A chance of random actions that is certain, even in an episode that takes a fiftieth of it."""


class Learned(NamedTuple):
    """What a gradient step found.

    Attributes:
        td_error: [B], or for several critics [copies, agents, B].
        metrics: tensors whose means are reported.
    """

    td_error: Tensor
    metrics: dict[str, Tensor]


class OffPolicy(Algorithm, Generic[AnyBatch]):
    """A subclass defines `batches`, and `learn`, which is one gradient step."""

    POOL_BYTES: ClassVar[int] = 32 << 20
    """About how much to draw from replay at once, where observations are large."""

    def __init__(
        self,
        settings: OffPolicySettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(generator, device)
        self._settings, self._spec = settings, spec
        self.gradient_steps = 0
        self._steps_seen = self._snippets_stored = self._snippets_sampled = 0
        self.reward_unit = RewardUnit()
        if has_goals(spec) and not settings.hindsight:
            log.info("The env has goals. If its reward is sparse, try algo.hindsight=4.")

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
        pools = pool_count(settings, wanted, self.POOL_BYTES / feed.dtype.itemsize)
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
        feed.note_lag(pool.snippets["version"])
        weights = self.tensor(pool.importance_weights()).float()
        rows = pool.batch_rows(self.generator).to(self.device)

        metrics: dict[str, Tensor] = {}
        errors = []
        learn = partial(self.learn, lr=lr)
        for batch in map(self.ranks.share_each, self.batches(pool.snippets, weights, rows)):
            feed.attend()
            self.gradient_steps += 1
            learned = self._graphs.run(learn, batch, kind=(lr, self.is_due()))
            metrics |= learned.metrics
            if self._settings.priority_exponent:
                errors.append(self.error_sizes(batch, learned.td_error))

        if errors:
            snippet, _ = self.tensor(pool.snippets["valid"]).nonzero(as_tuple=True)
            all_errors = self.ranks.gather(torch.stack(errors, dim=1), rows.shape[1]).T
            pool.prioritize(snippet[rows.flatten()], all_errors.flatten())
        return metrics

    @abstractmethod
    def batches(self, snippets: Snippets, weights: Tensor, rows: Tensor) -> Iterator[AnyBatch]:
        """The batches to learn from.

        Args:
            weights: each snippet's importance weight.
            rows: [batches, B]: indices into the valid steps of `snippets`.
        """

    @abstractmethod
    def learn(self, batch: AnyBatch, lr: float) -> Learned:
        """Takes one gradient step."""

    def is_due(self) -> bool:
        """Whether this gradient step includes the part of `learn` that only some steps do."""
        return True

    def generators(self) -> list[torch.Generator]:
        """Those that `learn` draws from."""
        return []

    @cached_property
    def _graphs(self) -> StepGraphs:
        """A subclass or an encoder may be a user's code, which is free to do what a graph can't."""
        has_encoder = self._settings.encodes(self._spec.observations["policy"])
        return StepGraphs(self.device, is_onstages(self) and not has_encoder, self.generators())

    def error_sizes(self, batch: AnyBatch, td_error: Tensor) -> Tensor:
        """[B]: what priorities are made from."""
        return td_error.abs()

    def guidance(self, feed: Feed) -> Guidance:
        """Actors act at random until the first gradient step."""
        if self.gradient_steps:
            return Guidance()
        return Guidance(random=_ALWAYS, random_hold=self._settings.warm_up_hold)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.gradient_steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.gradient_steps = int(state)
