"""Snippet-PPO, from the notes of CornellDataScience/geometry-dash-rl, with its proposed remedies.

A run clones its demonstrations if it has any, then warms the value up, and then alternates PPO on
graded windows with self-imitation (Oh et al., 2018) of the attempts that got furthest.
"""

import copy
import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.snippet_ppo import grades
from onstage_learner.algorithms.snippet_ppo.batches import draw_batch
from onstage_learner.algorithms.snippet_ppo.frontier import Frontier
from onstage_learner.algorithms.snippet_ppo.settings import SnippetPPOSettings
from onstage_learner.feed import Feed
from onstage_learner.models.advantage_scale import AdvantageScale
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.optimizer import Adam
from onstage_learner.ops.losses import MAX_WEIGHT, clipped_policy_loss, self_imitation_losses
from onstage_protos.data.attempts import BEST, DEMOS, RECENT, ROUTE
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance

Metrics = dict[str, float]


class Steps(NamedTuple):
    """The valid steps of some windows, a row each. Observations are not normalized yet."""

    obs: dict[str, Tensor]
    action: Tensor
    log_prob: Tensor
    forced: Tensor
    returns: Tensor


class SnippetPPO(Algorithm):
    policy: PolicyNetwork

    clone_updates: Tensor
    cloned_at: Tensor
    ppo_updates: Tensor

    def __init__(
        self,
        settings: SnippetPPOSettings,
        spec: EnvSpec,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(generator, device)
        self.settings = s = settings
        self.policy = PolicyNetwork.from_settings(s, spec, generator)
        if choices := spec.action.choices:
            firsts = [0, *itertools.accumulate(choices[:-1])]
            self.policy.body.layers()[-1][1].data[firsts] = s.idle_logit
        self.critic = Critic(s, spec, generator)
        self.cloned = copy.deepcopy(self.policy).requires_grad_(False)
        self.averaged = copy.deepcopy(self.cloned)
        self.advantage_scale = AdvantageScale()
        self.register_buffer("clone_updates", torch.tensor(0))
        self.register_buffer("cloned_at", torch.tensor(0))
        self.register_buffer("ppo_updates", torch.tensor(0))
        self.to(device)
        # One each, or momentum would move the policy while only the value is being fitted.
        self.policy_optimizer = Adam(self.policy.parameters(), s.momentum)
        self.critic_optimizer = Adam(self.critic.parameters(), s.momentum)
        self.frontier = Frontier(s)
        self.lr = s.lr

    @property
    def cloning(self) -> bool:
        return self.settings.clones and int(self.clone_updates) < self.settings.clone_updates

    def result(self) -> PolicyNetwork:
        return self.averaged

    def task_state(self) -> dict[str, Any]:
        return {"frontier": self.frontier.state()}

    def restore_task_state(self, state: dict[str, Any]) -> None:
        self.frontier.restore(state["frontier"])

    @torch.no_grad()
    def average(self, over: float) -> None:
        """Moves `averaged` towards the policy, as a running mean of about `over` updates."""
        for mean, now in zip(self.averaged.parameters(), self.policy.parameters(), strict=True):
            mean.lerp_(now, 1 / max(1, over))
        for kept, latest in zip(self.averaged.buffers(), self.policy.buffers(), strict=True):
            kept.copy_(latest)

    def guidance(self, feed: Feed) -> Guidance:
        s, route = self.settings, feed.bars(ROUTE)[0]
        return Guidance(
            frontier=self.frontier.position,
            best_above=feed.bars(BEST),
            route_above=route,
            sticky=s.sticky_actions,
            random=s.random_actions if 0 < route < 1 else 0.0,
            random_hold=s.random_hold,
            setback=s.frontier_setback,
            recent_from=self.frontier.typical if s.recent_share else None,
            teach=s.dagger and self.cloning,
        )

    def update(self, feed: Feed, env_steps: int) -> Metrics:
        s, self.lr = self.settings, self.settings.lr_at(env_steps)
        if self.cloning:
            self.cloned_at.fill_(env_steps)
            return self.clone(feed)
        windows = draw_batch(feed, s.new_windows, s.batch_windows, s.death_floor, s.max_age)
        self.frontier.follow([episode.get("progress", 0.0) for episode in feed.episodes()])
        warm = int(self.ppo_updates) >= s.warm_up_updates
        metrics = self.improve(feed, self.steps(windows), env_steps, warm)
        if warm and s.imitation_weight:
            recent = feed.draw(RECENT, round(s.recent_share * s.imitation_windows))
            best = feed.draw(BEST, s.imitation_windows - len(recent))
            metrics |= self.imitate(feed, np.concatenate([best, recent], dtype=best.dtype))
        if warm and s.route_steps:
            metrics |= self.rehearse(feed, feed.draw(ROUTE, s.route_windows))
        self.ppo_updates += 1
        ranks, route = feed.ranks(BEST), feed.ranks(ROUTE)
        self.average(1 if route else min(s.averaged_updates, int(self.ppo_updates) / 8))
        return metrics | {
            "lr": self.lr,
            "death_share": float(windows["died"].mean()),
            "frontier": self.frontier.position,
            "furthest": self.frontier.furthest,
            "greedy_share": float(windows["greedy"][windows["valid"]].mean()),
            "route": max(route, default=0.0),
            "best_size": len(ranks),
            "best_lowest": min(ranks, default=0.0),
            "best_highest": max(ranks, default=0.0),
        }

    @torch.no_grad()
    def returns(self, windows: Snippets) -> Tensor:
        """[B, T]. Unless `bootstrap` is on, the critic has no part in them."""
        s, length = self.settings, self.settings.snippet_length
        ends_at, died = self.tensor(windows["ends_at"]), self.tensor(windows["died"])
        if s.look_ahead:
            rewards = (s.survival_reward, s.death_penalty, s.finish_bonus)
            returns = grades.look_ahead_returns(
                ends_at, died, length, s.look_ahead, s.gamma, rewards
            )
        else:
            at_end = torch.where(died, -s.death_penalty, s.survival_reward + s.finish_bonus)
            at_edge = torch.full_like(at_end, s.survival_reward)
            if s.bootstrap:
                last = self.observations(windows, np.s_[:, -1])
                after = self.critic.value(self.critic.normalizer(last))
                at_edge += s.gamma * after
            returns = grades.window_returns(ends_at, at_end, at_edge, length, s.gamma)
        if s.progress_reward:
            gains = self.tensor(np.diff(windows["progress"]) * windows["valid"])
            returns += s.progress_reward * grades.discounted_sums(gains, s.gamma)
        return returns

    def steps(self, windows: Snippets) -> Steps:
        valid = np.nonzero(windows["valid"])
        names = ("action", "log_prob", "forced")
        rows = {name: self.tensor(windows[name][valid]) for name in names}
        returns = self.returns(windows)[self.tensor(windows["valid"])]
        taken = (rows["action"], rows["log_prob"], rows["forced"])
        return Steps(self.observations(windows, valid), *taken, returns)

    def improve(self, feed: Feed, steps: Steps, env_steps: int, warm: bool) -> Metrics:
        """PPO's epochs, and then the value's own. Until `warm`, all are the value's."""
        s, policy, critic = self.settings, self.policy, self.critic
        metrics: dict[str, Tensor | float] = {}
        with torch.no_grad():
            critic_obs = critic.normalizer.update_and_apply(steps.obs)
            advantage = steps.returns - critic.value(critic_obs)
            spread = steps.returns.var(correction=0) + 1e-6
            metrics["explained_variance"] = 1 - advantage.var(correction=0) / spread

        chosen = ~steps.forced  # The others say nothing of the policy's choices.
        if warm and chosen.any():
            with torch.no_grad():
                seen = {name: part[chosen] for name, part in steps.obs.items()}
                action, advantage = steps.action[chosen], advantage[chosen]
                obs, anchor = policy.observe(seen), steps.log_prob[chosen]
                if s.normalize_advantages and len(advantage) > 1:
                    advantage = self.advantage_scale(advantage)
                if s.clip_around == "start":
                    anchor, acted = policy.log_prob(obs, action), anchor
                    advantage = advantage * (anchor - acted).exp().clamp(max=MAX_WEIGHT)
                kl_weight, cloned = 0.0, advantage[:, None]
                if self.clone_updates:
                    since = env_steps - int(self.cloned_at)
                    kl_weight = float(np.interp(since, (0, s.kl_steps), s.kl_weight))
                    cloned = self.cloned(self.cloned.normalizer(seen))
            lr = self.lr * (s.settled_lr_share if feed.bars(ROUTE)[0] == 1 else 1)
            rows = (obs, action, anchor, advantage, cloned)
            for _ in range(s.epochs):
                for x, a, log_prob, adv, theirs in self.minibatches(rows, s.minibatch_steps):
                    feed.attend()
                    out = policy(x)
                    log_ratio = policy.head.log_prob(out, a) - log_prob
                    policy_loss = clipped_policy_loss(log_ratio, adv, s.clip)
                    entropy = policy.head.entropy(out)
                    loss = policy_loss - s.entropy_weight * entropy
                    if s.idle_weight:
                        idle = policy.head.log_prob(out, torch.zeros_like(a)).exp().mean()
                        loss = loss - s.idle_weight * idle
                    if kl_weight:
                        loss = loss + kl_weight * policy.head.kl(out, self.cloned.head, theirs)
                    self.policy_optimizer.minimize(loss, lr, s.max_grad_norm)
            policy.head.constrain()
            metrics |= {"policy_loss": policy_loss, "entropy": entropy, "kl_weight": kl_weight}
            metrics["kl"] = (log_ratio.expm1() - log_ratio).mean()

        for _ in range(s.epochs + s.value_epochs):
            for x, y in self.minibatches((critic_obs, steps.returns), s.minibatch_steps):
                feed.attend()
                value_loss = torch.nn.functional.mse_loss(critic.value(x), y)
                self.critic_optimizer.minimize(
                    s.value_weight * value_loss, self.lr, s.max_grad_norm
                )
        metrics["value_loss"] = value_loss
        return {name: torch.as_tensor(value).item() for name, value in metrics.items()}

    def imitate(self, feed: Feed, windows: Snippets) -> Metrics:
        """Does again, and expects, whatever in `windows` went better than the critic expects."""
        if not len(windows):
            return {}
        s, policy, critic, steps = self.settings, self.policy, self.critic, self.steps(windows)
        obs, critic_obs = policy.normalizer(steps.obs), critic.normalizer(steps.obs)
        shares = []
        for _ in range(s.imitation_epochs):
            feed.attend()
            advantage = steps.returns - critic.value(critic_obs)
            shares.append((advantage > 0).float().mean().item())
            if not shares[-1]:
                break  # Even with no gradient, Adam's momentum would move the weights.
            log_prob = policy.log_prob(obs, steps.action)
            policy_loss, value_loss = self_imitation_losses(log_prob, advantage)
            weight = s.imitation_weight
            self.policy_optimizer.minimize(weight * policy_loss, self.lr, s.max_grad_norm)
            self.critic_optimizer.minimize(
                weight * s.value_weight * value_loss, self.lr, s.max_grad_norm
            )
        policy.head.constrain()
        return {"positive_share": shares[0]}

    def copy_step(self, obs: Tensor, action: Tensor, lr: float) -> Tensor:
        loss = -self.policy.log_prob(obs, action).mean()
        self.policy_optimizer.minimize(loss, lr, self.settings.max_grad_norm)
        self.policy.head.constrain()
        return loss

    def rehearse(self, feed: Feed, windows: Snippets) -> Metrics:
        """Copies the furthest attempt, short of the steps that led to its death.

        Self-imitation lets go of a step once the critic expects it to go well. A whole level takes
        hundreds of right choices in a row, and PPO's noise then keeps undoing one or another.
        """
        s, policy = self.settings, self.policy
        to_the_end = windows["ends_at"][:, None] - np.arange(s.snippet_length)
        fatal = windows["died"][:, None] & (to_the_end < (s.look_ahead or s.snippet_length))
        sound = np.nonzero(windows["valid"] & ~fatal)
        if not len(sound[0]):
            return {}
        obs = policy.normalizer(self.observations(windows, sound))
        rows = (obs, self.tensor(windows["action"][sound]))
        passes = (self.minibatches(rows, s.minibatch_steps // 2 or 1) for _ in itertools.count())
        for x, a in itertools.islice(itertools.chain.from_iterable(passes), s.route_steps):
            feed.attend()
            loss = self.copy_step(x, a, self.lr)
        return {"route_loss": loss.item()}

    def clone(self, feed: Feed) -> Metrics:
        """Behaviour cloning. With DAgger (Ross et al., 2011), `demos` grows as the policy plays."""
        s, policy = self.settings, self.policy
        if s.dagger:
            feed.await_new(s.new_windows)
            feed.expire(s.max_age)
        while not len(windows := feed.draw(DEMOS, s.batch_windows)):
            feed.await_new(s.new_windows)
        valid = np.nonzero(windows["valid"])
        obs = policy.observe(self.observations(windows, valid))
        rows = (obs, self.tensor(windows["action"][valid]))
        for _ in range(s.epochs):
            for x, a in self.minibatches(rows, s.minibatch_steps):
                feed.attend()
                loss = self.copy_step(x, a, s.clone_lr)
        self.cloned.load_state_dict(policy.state_dict())
        self.average(1)
        self.clone_updates += 1
        self.ppo_updates.zero_()  # The value has a new policy to warm up to.
        return {"clone_loss": loss.item()}
