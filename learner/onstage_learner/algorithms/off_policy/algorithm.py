"""The loop from replay to gradient steps."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.off_policy.networks import Critics, Policies, Target
from onstage_learner.algorithms.off_policy.settings import TRANSITIONS, OffPolicySettings
from onstage_learner.feed import Feed
from onstage_learner.models.ensemble import inner_type
from onstage_learner.models.normalizer import Normalizer
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.reward_unit import RewardUnit
from onstage_learner.ops.returns import n_step_returns
from onstage_protos.data.snippets import REAL, Snippets
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance

_POOL_STEPS, _POOL_BYTES = 16_384, 32 << 20
"""The most that is drawn at a time, and shuffled into batches: an item costs Reverb as much
however small it is, and neighbouring steps are too alike to share a batch."""
_ALWAYS = 50.0
"""As the chance of a random action, of which an episode may draw as little as a fiftieth."""


class Batch(NamedTuple):
    """Each has a leading axis of steps.

    Attributes:
        obs: what the policies see, normalized. `state` is what the critics see.
        action: in [-1, 1], or one-hot. Zero for an agent that is out.
        reward: [B, agents], as are the next three. A target is reward + discount x next value.
        weight: in the losses. Zero for an agent that is out.
        plays_next: whether each agent acts on `next_obs`.
        snippet: which of those drawn it came from.
    """

    obs: Tensor
    state: Tensor
    action: Tensor
    next_obs: Tensor
    next_state: Tensor
    reward: Tensor
    discount: Tensor
    weight: Tensor
    plays_next: Tensor
    snippet: Tensor


class OffPolicy(Algorithm):
    """A subclass has `learn`.

    Args:
        head: as in `Policies`.
        copies: critics for each agent.
    """

    policy: Policies
    # The last is the count of gradient steps, without which actors would begin at random.
    POLICY_STATE = ("policy.", "target_policy.", "_extra_state")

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
        self._shared = s = settings
        self._spec, self.gradient_steps, self._sampled, self._stored = spec, 0, 0, 0
        self._seen = 0
        inner, agents = inner_type(s.precision, s.hidden, device), len(spec.agents) or 1
        extra = spec.observations["critic"].size if "critic" in spec.observations else 0
        actions = sum(spec.action.choices) or spec.action.elements
        sizes = [spec.observations["policy"].size + extra + actions, *s.hidden]
        self.policy = Policies(spec, s.hidden, s.activation, head, generator, inner)
        self.critics = Critics(agents, copies, sizes, s.activation, generator, inner)
        parts = spec.parts("critic")
        self.extra_normalizer = Normalizer(parts, parts) if extra and not spec.agents else None
        self.reward_unit = RewardUnit()
        self.to(device)
        self.target_critics = Target(self.critics)
        self.policy_optimizer = Adam(self.policy.parameters())
        self.critic_optimizer = Adam(self.critics.parameters())
        seed = int(torch.randint(1 << 62, (), generator=generator))
        self.noise = torch.Generator(device).manual_seed(seed)

    @abstractmethod
    def learn(self, batch: Batch, lr: float) -> tuple[Tensor, dict[str, Tensor]]:
        """One gradient step, with autograd off.

        Returns the critics' errors, and tensors whose means are reported as metrics.
        """

    def fit_critics(self, batch: Batch, next_value: Tensor, lr: float) -> tuple[Tensor, Tensor]:
        """Takes [agents, B]. Returns the errors and their losses, each [copies, agents, B]."""
        q, trace = self.critics.trace(batch.state, batch.action)
        error = q - torch.addcmul(batch.reward.T, batch.discount.T, next_value)
        weighted = error * batch.weight.T
        gradient = self.critics.weight_gradient(trace, weighted * (2 / error.numel()))
        self.critic_optimizer.step(gradient, lr, self._shared.max_grad_norm)
        return error, weighted * error

    def normal(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.noise, device=self.device)

    def guidance(self, feed: Feed) -> Guidance:
        if self.gradient_steps:
            return Guidance()
        return Guidance(random=_ALWAYS, random_hold=self._shared.warm_up_hold)

    @torch.inference_mode()
    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        s, metrics = self._shared, dict[str, Tensor]()
        feed.await_new(s.snippets_per_update())
        # Shards that few actors use may never hold that many between them.
        self._seen, sizes = self._seen + s.new_steps, feed.sizes()
        if max(self._seen, (sizes[TRANSITIONS] + sizes[REAL]) * s.snippet_length) < s.warm_up:
            return {}
        self._stored += s.snippets_per_update()
        wanted, shares = s.snippets_per_update() * s.replay_ratio, s.shares(sizes)
        most = min(_POOL_STEPS / s.snippet_length, _POOL_BYTES / feed.dtype.itemsize)
        pools = max(1, math.floor(wanted / max(most, s.batch_size / s.snippet_length)))
        for _ in range(pools):
            metrics |= self._learn_from_a_pool(feed, shares, wanted / pools, s.lr_at(env_steps))
        counts = {"gradient_steps": self.gradient_steps, "lr": s.lr_at(env_steps)}
        counts["reward_unit"] = self.reward_unit.unit.item()
        counts["replay_ratio"] = self._sampled / self._stored
        return {name: value.mean().item() for name, value in metrics.items()} | counts

    def _learn_from_a_pool(
        self, feed: Feed, shares: dict[str, float], count: float, lr: float
    ) -> dict[str, Tensor]:
        s, metrics = self._shared, dict[str, Tensor]()
        drawn = {t: feed.draw_ahead(t, max(1, round(count * share))) for t, share in shares.items()}
        self._sampled += sum(len(own.keys) for own in drawn.values())
        if not (drawn := {t: own for t, own in drawn.items() if own.snippets["valid"].any()}):
            return {}
        snippets = np.concatenate([own.snippets for own in drawn.values()], dtype=feed.dtype)
        feed.note_lag(snippets)
        weights = [
            (own.chances / own.chances.min()) ** -s.importance_exponent for own in drawn.values()
        ]
        pool = self.transitions(
            snippets, self.tensor(np.concatenate([w / w.mean() for w in weights])).float()
        )
        rows = [int(own.snippets["valid"].sum()) for own in drawn.values()]
        steps = max(1, round(count * s.snippet_length / s.batch_size))
        order = self.mix(rows, [shares[table] for table in drawn], steps).to(self.device)
        errors, uses = torch.zeros(2, len(snippets), device=self.device)
        for batch in map(Batch._make, zip(*(column[order] for column in pool), strict=True)):
            feed.attend()
            self.gradient_steps += 1
            error, found = self.learn(batch, lr)
            metrics |= found
            if s.priority_exponent:
                each = (error.abs() * (batch.weight.T > 0)).mean(dim=(0, 1))
                errors.index_add_(0, batch.snippet, each)
                uses.index_add_(0, batch.snippet, torch.ones_like(each))
        if s.priority_exponent:
            mean, used = (errors / uses).cpu().numpy(), (uses > 0).cpu().numpy()
            for table, (own, keys, _) in drawn.items():
                priorities = (mean[: len(own)] + 1e-6) ** s.priority_exponent
                feed.prioritize(table, keys[used[: len(own)]], priorities[used[: len(own)]])
                mean, used = mean[len(own) :], used[len(own) :]
        return metrics

    def mix(self, rows: list[int], shares: list[float], steps: int) -> Tensor:
        """[steps, batch_size]: shuffled rows. Each run of `rows` has its share of each batch."""
        edges = np.cumsum([0, *shares]) / sum(shares) * self._shared.batch_size
        parts, first = [], 0
        for count, width in zip(rows, np.diff(edges.round()).astype(int).tolist(), strict=True):
            shuffled = torch.randperm(count, generator=self.generator) + first
            parts.append(shuffled[torch.arange(steps * width) % count].view(steps, width))
            first += count
        return torch.cat(parts, dim=1)

    def transitions(self, snippets: Snippets, weights: Tensor) -> Batch:
        """The valid steps of `snippets`, which have a weight each."""
        s, spec, columns = self._shared, self._spec, self.step_columns(snippets)
        parts = self.observations(snippets)
        state = obs = self.policy.normalizer.update_and_apply(parts)
        plays = parts["critic"] if spec.agents else torch.ones_like(obs[..., :1])
        if spec.agents:
            sizes = [part.size for part in spec.observations["policy"].parts]
            seen = plays.repeat_interleave(torch.tensor(sizes, device=self.device), dim=2)
            state = torch.cat([obs * seen, plays], dim=2)
        elif self.extra_normalizer:
            extra = self.extra_normalizer.update_and_apply(parts)
            state = torch.cat([obs, extra], dim=2)
        reward, discount, reached = n_step_returns(
            r_t=s.rewards(columns["reward"].view_as(plays[:, 1:])) * plays[:, :-1],
            discount_t=s.gamma * ~columns["terminated"][..., None] * plays[:, 1:],
            ends_t=columns["terminated"] | columns["truncated"],
            n=s.n_steps,
        )
        row, t = columns["valid"].nonzero(as_tuple=True)
        action, then = columns["action"][row, t], reached[row, t]
        if choices := spec.action.choices:
            each = zip(action.long().unbind(1), choices, strict=True)
            action = torch.cat([torch.nn.functional.one_hot(*pair) for pair in each], dim=1)
        action = action.clamp(-1, 1) * self.by_action(plays[row, t])
        observed = obs[row, t], state[row, t], action, obs[row, then], state[row, then]
        weight = plays[row, t] * weights[row, None]
        critics = self.critics.body, self.target_critics.network.body
        reward = self.reward_unit(reward[row, t], critics)
        return Batch(*observed, reward, discount[row, t], weight, plays[row, then], row)

    def by_action(self, by_agent: Tensor) -> Tensor:
        """[B, agents] to what broadcasts against [B, actions]."""
        return by_agent[:, self.policy.owner] if self._spec.agents else by_agent

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.gradient_steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.gradient_steps = int(state)
