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
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.models.torch_state import quickest_type
from onstage_learner.ops.losses import MAX_WEIGHT, clipped_policy_loss, self_imitation_losses
from onstage_protos.data.attempts import BEST, RECENT, ROUTE
from onstage_protos.data.snippets import DEMOS, Snippets
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance
from onstage_protos.v1.snippet_ppo_pb2 import AttemptGuidance

Metrics = dict[str, float]

_WIDE_INPUTS = 256


class Steps(NamedTuple):
    """The valid steps of some windows, a row each. Observations are not normalized yet."""

    obs: dict[str, Tensor]
    action: Tensor
    log_prob: Tensor
    forced: Tensor
    returns: Tensor


class SnippetPPO(Algorithm):
    """PPO on graded windows, with self-imitation.

    Attributes:
        cloned: the policy as cloning left it, which a KL penalty keeps PPO close to.
        averaged: a running mean of the policy's weights, which the run saves.
        cloned_at: the env steps at the last update that cloned.
    """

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
            idle_outputs = [0, *itertools.accumulate(choices[:-1])]  # Each element's action 0.
            _, output_bias = self.policy.body.layers()[-1]
            output_bias.data[idle_outputs] = s.idle_logit
        self.critic = Critic(s, spec, generator)
        self.cloned = copy.deepcopy(self.policy).requires_grad_(False)
        self.averaged = copy.deepcopy(self.cloned)
        self.advantage_scale = AdvantageScale()
        self.register_buffer("clone_updates", torch.tensor(0))
        self.register_buffer("cloned_at", torch.tensor(0))
        self.register_buffer("ppo_updates", torch.tensor(0))
        self.to(device)
        # With a shared optimizer, momentum would move the policy while only the critic learns.
        self.policy_optimizer = DirectAdam(self.policy.parameters(), s.momentum)
        self.critic_optimizer = DirectAdam(self.critic.parameters(), s.momentum)
        self.frontier = Frontier(s)
        self.lr = s.lr
        # With many inputs, the first layer takes most of an update's time.
        is_wide = s.hidden and self.policy.normalizer.size >= _WIDE_INPUTS
        has_plain_inputs = is_wide and self.policy.encoder is None and self.critic.encoder is None
        self.input_type = quickest_type(s.precision, device) if has_plain_inputs else None

    def narrow(self, packed: Tensor) -> Tensor:
        """Normalized observations, in the type that the first layer is to multiply in."""
        return packed.to(self.input_type) if self.input_type else packed

    @property
    def cloning(self) -> bool:
        return self.settings.clones and int(self.clone_updates) < self.settings.clone_updates

    def result(self) -> PolicyNetwork:
        return self.averaged

    def masks(self, obs: dict[str, Tensor]) -> list[Tensor]:
        """The steps' action masks as a column, or no column if the env has none."""
        return [obs[ACTION_MASK]] if self.policy.spec.masked else []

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
        s = self.settings
        route_rank = feed.bars(ROUTE)[0]
        frontier, setback = self.frontier.for_actors(route_rank)
        attempts = AttemptGuidance(
            frontier=frontier,
            setback=setback,
            best_above=feed.bars(BEST),
            route_above=route_rank,
            recent_from=self.frontier.typical if s.recent_share else None,
            teach=s.dagger and self.cloning,
        )
        return Guidance(
            sticky=s.sticky_actions,
            random=s.random_actions if 0 < route_rank < 1 else 0.0,
            random_hold=s.random_hold,
            algorithm=attempts.SerializeToString(),
        )

    def update(self, feed: Feed, env_steps: int) -> Metrics:
        s = self.settings
        self.lr = s.lr_at(env_steps)
        if self.cloning:
            self.cloned_at.fill_(env_steps)
            return self.clone(feed)

        windows = draw_batch(feed, s.new_windows, s.batch_windows, s.death_floor, s.max_age)
        self.frontier.follow([episode.get("progress", 0.0) for episode in feed.episodes()])
        self.frontier.pace = float(np.diff(windows["progress"])[windows["valid"]].mean())
        warm = int(self.ppo_updates) >= s.warm_up_updates
        metrics = self.improve(feed, self.steps(windows), env_steps, warm)
        if warm and s.imitation_weight:
            recent = feed.draw(RECENT, round(s.recent_share * s.imitation_windows))
            best = feed.draw(BEST, s.imitation_windows - len(recent))
            metrics |= self.imitate(feed, np.concatenate([best, recent], dtype=best.dtype))
        if warm and s.route_steps and self.follows_route(feed):
            metrics |= self.rehearse(feed, feed.draw(ROUTE, s.route_windows))
        self.ppo_updates += 1

        best_ranks, route_ranks = feed.ranks(BEST), feed.ranks(ROUTE)
        if route_ranks:
            self.average(over=1)  # Only the newest weights have learned the newest route.
        else:
            self.average(over=min(s.averaged_updates, int(self.ppo_updates) / 8))
        return metrics | {
            "lr": self.lr,
            "death_share": float(windows["died"].mean()),
            "frontier": self.frontier.for_actors(max(route_ranks, default=0.0))[0],
            "furthest": self.frontier.furthest,
            "greedy_share": float(windows["greedy"][windows["valid"]].mean()),
            "route": max(route_ranks, default=0.0),
            "best_size": len(best_ranks),
            "best_lowest": min(best_ranks, default=0.0),
            "best_highest": max(best_ranks, default=0.0),
        }

    def follows_route(self, feed: Feed) -> bool:
        return not (self.settings.leave_route and feed.has_selected_policy())

    def steps(self, windows: Snippets) -> Steps:
        valid = np.nonzero(windows["valid"])
        return Steps(
            obs=self.observations(windows, valid),
            action=self.tensor(windows["action"][valid]),
            log_prob=self.tensor(windows["log_prob"][valid]),
            forced=self.tensor(windows["forced"][valid]),
            returns=self.returns(windows)[self.tensor(windows["valid"])],
        )

    @torch.no_grad()
    def returns(self, windows: Snippets) -> Tensor:
        """[B, T]. Without `td_lambda` or `bootstrap`, the critic has no part in them."""
        s, length = self.settings, self.settings.snippet_length
        ends_at, died = self.tensor(windows["ends_at"]), self.tensor(windows["died"])
        if s.td_lambda is not None:
            obs = self.critic.normalizer.pack(self.observations(windows, np.s_[:, 1:]))
            v_t = self.critic.value(self.narrow(obs))
            returns = grades.td_returns(ends_at, died, v_t, s.gamma, s.td_lambda, s.death_penalty)
        elif s.look_ahead:
            rewards = (s.survival_reward, s.death_penalty, s.finish_bonus)
            returns = grades.look_ahead_returns(
                ends_at, died, length, s.look_ahead, s.gamma, rewards
            )
        else:
            at_end = torch.where(died, -s.death_penalty, s.survival_reward + s.finish_bonus)
            at_edge = torch.full_like(at_end, s.survival_reward)
            if s.bootstrap:
                last_obs = self.observations(windows, np.s_[:, -1])
                at_edge += s.gamma * self.critic.value(self.critic.normalizer.pack(last_obs))
            returns = grades.window_returns(ends_at, at_end, at_edge, length, s.gamma)
        if s.progress_reward:
            gains = self.tensor(np.diff(windows["progress"]) * windows["valid"])
            returns += s.progress_reward * grades.discounted_sums(gains, s.gamma)
        return returns

    def improve(self, feed: Feed, steps: Steps, env_steps: int, warm: bool) -> Metrics:
        """Trains the policy with PPO, and then the critic. Until `warm`, only the critic learns."""
        with torch.no_grad():
            critic_obs = self.narrow(self.critic.normalizer.pack(steps.obs, update=True))
            advantage = steps.returns - self.critic.value(critic_obs)
            unexplained = advantage.var(correction=0) / (steps.returns.var(correction=0) + 1e-6)
        metrics = {"explained_variance": (1 - unexplained).item()}
        if warm and not steps.forced.all():
            metrics |= self.train_policy(feed, steps, advantage, env_steps)
        return metrics | self.train_critic(feed, critic_obs, steps.returns)

    def train_policy(self, feed: Feed, steps: Steps, advantages: Tensor, env_steps: int) -> Metrics:
        s, policy = self.settings, self.policy
        chosen = ~steps.forced  # A forced action says nothing of the policy's choices.
        raw_obs = {name: part[chosen] for name, part in steps.obs.items()}
        actions = steps.action[chosen]
        advantages = advantages[chosen]
        old_log_probs = steps.log_prob[chosen]
        masks, kl_weight = self.masks(raw_obs), self.kl_weight(env_steps)
        with torch.no_grad():
            all_obs = self.narrow(policy.observe_packed(raw_obs))
            if s.normalize_advantages and len(advantages) > 1:
                advantages = self.advantage_scale(advantages)
            if s.clip_around == "start":
                # Clip around the present policy, and weight each step for the policy that acted.
                start_log_probs = policy.log_prob(all_obs, actions, *masks)
                importance = (start_log_probs - old_log_probs).exp().clamp(max=MAX_WEIGHT)
                advantages = advantages * importance
                old_log_probs = start_log_probs
            cloned_outs = all_obs[:, :0]
            if kl_weight:
                cloned_outs = self.cloned(self.cloned.normalizer.pack(raw_obs), *masks)
        columns = [all_obs, actions, old_log_probs, advantages, cloned_outs, *masks]
        route_clears = feed.bars(ROUTE)[0] == 1 and self.follows_route(feed)
        lr = self.lr * s.settled_lr_share if route_clears else self.lr

        for _ in range(s.epochs):
            for minibatch in self.minibatches(columns, s.minibatch_steps):
                feed.attend()
                obs, action, old_log_prob, advantage, cloned_out, *mask = minibatch
                out = policy(obs, *mask)
                log_ratio = policy.head.log_prob(out, action) - old_log_prob
                policy_loss = clipped_policy_loss(log_ratio, advantage, s.clip)
                entropy = policy.head.entropy(out)
                loss = policy_loss - s.entropy_weight * entropy
                if s.logit_decay:
                    loss = loss + s.logit_decay * out.square().mean()
                if s.idle_weight:
                    idle_chance = policy.head.log_prob(out, torch.zeros_like(action)).exp().mean()
                    loss = loss - s.idle_weight * idle_chance
                if kl_weight:
                    loss = loss + kl_weight * policy.head.kl(out, self.cloned.head, cloned_out)
                self.policy_optimizer.minimize(loss, lr, s.max_grad_norm)
        policy.head.constrain()
        return {
            "policy_loss": policy_loss.item(),
            "entropy": entropy.item(),
            "kl_weight": kl_weight,
            "kl": (log_ratio.expm1() - log_ratio).mean().item(),
        }

    def kl_weight(self, env_steps: int) -> float:
        """The weight of the KL divergence from the cloned policy. It falls once cloning ends."""
        if not self.clone_updates:
            return 0.0
        since_cloning = env_steps - int(self.cloned_at)
        return float(np.interp(since_cloning, (0, self.settings.kl_steps), self.settings.kl_weight))

    def train_critic(self, feed: Feed, critic_obs: Tensor, returns: Tensor) -> Metrics:
        s = self.settings
        for _ in range(s.epochs + s.value_epochs):
            for obs, target in self.minibatches((critic_obs, returns), s.minibatch_steps):
                feed.attend()
                loss = torch.nn.functional.mse_loss(self.critic.value(obs), target)
                self.critic_optimizer.minimize(s.value_weight * loss, self.lr, s.max_grad_norm)
        return {"value_loss": loss.item()}

    def imitate(self, feed: Feed, windows: Snippets) -> Metrics:
        """Self-imitation: trains both networks on the steps whose return beats the value."""
        if not len(windows):
            return {}
        s, policy, critic = self.settings, self.policy, self.critic
        steps = self.steps(windows)
        obs = policy.normalizer.pack(steps.obs)
        critic_obs = critic.normalizer.pack(steps.obs)
        positive_shares = []
        for _ in range(s.imitation_epochs):
            feed.attend()
            advantage = steps.returns - critic.value(critic_obs)
            positive_shares.append((advantage > 0).float().mean().item())
            if not positive_shares[-1]:
                break  # Even with no gradient, Adam's momentum would move the weights.
            log_prob = policy.log_prob(obs, steps.action, *self.masks(steps.obs))
            policy_loss, value_loss = self_imitation_losses(log_prob, advantage)
            weight = s.imitation_weight
            self.policy_optimizer.minimize(weight * policy_loss, self.lr, s.max_grad_norm)
            self.critic_optimizer.minimize(
                weight * s.value_weight * value_loss, self.lr, s.max_grad_norm
            )
        policy.head.constrain()
        return {"positive_share": positive_shares[0]}

    def cloning_step(self, minibatch: tuple[Tensor, ...], lr: float) -> Tensor:
        """One gradient step of behaviour cloning, on `log_prob`'s arguments. Returns its loss."""
        loss = -self.policy.log_prob(*minibatch).mean()
        self.policy_optimizer.minimize(loss, lr, self.settings.max_grad_norm)
        self.policy.head.constrain()
        return loss

    def rehearse(self, feed: Feed, windows: Snippets) -> Metrics:
        """Clones the furthest attempt, except for the steps that led to its death.

        Self-imitation ignores a step once the critic expects it to go well. A whole level takes
        hundreds of right choices in a row, and PPO's noise then keeps undoing some of them.
        """
        s = self.settings
        to_the_end = windows["ends_at"][:, None] - np.arange(s.snippet_length)
        fatal = windows["died"][:, None] & (to_the_end < (s.look_ahead or s.snippet_length))
        worth_cloning = windows["valid"] & ~fatal
        if not worth_cloning.any():
            return {}
        where = np.nonzero(worth_cloning)
        raw_obs, actions = self.observations(windows, where), self.tensor(windows["action"][where])
        obs = self.narrow(self.policy.normalizer.pack(raw_obs))
        columns = [obs, actions, *self.masks(raw_obs)]
        size = max(1, s.minibatch_steps // 2)
        steps_left = s.route_steps
        while steps_left:
            for minibatch in itertools.islice(self.minibatches(columns, size), steps_left):
                feed.attend()
                loss = self.cloning_step(minibatch, self.lr)
                steps_left -= 1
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
        raw_obs, actions = self.observations(windows, valid), self.tensor(windows["action"][valid])
        columns = [policy.observe_packed(raw_obs), actions, *self.masks(raw_obs)]
        for _ in range(s.epochs):
            for minibatch in self.minibatches(columns, s.minibatch_steps):
                feed.attend()
                loss = self.cloning_step(minibatch, s.clone_lr)
        self.cloned.load_state_dict(policy.state_dict())
        self.average(over=1)
        self.clone_updates += 1
        self.ppo_updates.zero_()  # The critic has to warm up again, for the new policy.
        return {"clone_loss": loss.item()}
