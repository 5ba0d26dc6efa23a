"""PPO (Schulman et al., 2017) that stays right when its data is a few versions old.

It differs from the paper in three ways, all of which vanish on fresh data:

- It clips around the policy at the start of the update, not around the policy that acted
  (Hilton et al., 2022).
- Its targets are V-trace's, from the present critic (Espeholt et al., 2018), in place of GAE's.
- It pays for its KL divergence, the more so the further it has drifted from the policy that acted.
  The clip holds the policy only at the batch's actions, and old actions lie off to one side.

A policy with memory starts each snippet from the state that its actor had there, and works out the
rest with its present weights. The importance weights cover what that changes.
"""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.ppo.fast_path import FastPath, covers
from onstage_learner.algorithms.ppo.optimizers import make_optimizer
from onstage_learner.algorithms.ppo.settings import QUEUE, PPOSettings
from onstage_learner.algorithms.ppo.steps import Predictions, Sequences, Steps
from onstage_learner.algorithms.ppo.symmetry import Symmetry
from onstage_learner.algorithms.ppo.teacher import EnvScript, Teacher
from onstage_learner.feed import Feed
from onstage_learner.models.advantage_scale import AdvantageScale
from onstage_learner.models.cuda_graphs import StepGraphs
from onstage_learner.models.distributions import Head
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.soap import Soap
from onstage_learner.ops.advantages import gae, weighted_gae
from onstage_learner.ops.losses import MAX_WEIGHT, clipped_policy_loss
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError

_SLACK = 4.0
"""V-trace cuts a trace only once its action is this many times less likely than when it was taken.

Cutting at once leaves too little of lambda after a few updates. The price is a critic that learns
nearly the value of the policies that acted.
"""
_LR_STEP, _LR_FACTORS = 1.5, (0.01, 10.0)


def adapted_lr_factor(factor: float, kl: float, desired_kl: float) -> float:
    """After an update whose KL was over twice the desired, or under half (Rudin et al., 2021)."""
    if kl > 2 * desired_kl:
        factor /= _LR_STEP
    elif kl < desired_kl / 2:
        factor *= _LR_STEP
    return min(max(factor, _LR_FACTORS[0]), _LR_FACTORS[1])


def sample_batch(feed: Feed, settings: PPOSettings) -> Snippets:
    count = feed.batch_size(settings.snippets_per_update(), settings.max_lag)
    return feed.sample(QUEUE, count, settings.max_lag, settings.real_share)


class PPO(Algorithm):
    policy: PolicyNetwork

    def __init__(
        self, settings: PPOSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(generator, device)
        self.settings = s = settings
        self.policy = PolicyNetwork.from_settings(s, spec, generator, s.initial_std)
        self.shares = s.shares_features(spec)
        self.critic = Critic(s, spec, generator, self.policy.features if self.shares else 0)
        self.gamma, self.entropy_weight = s.gamma_at(0), s.entropy_weight_for(spec.action)
        self.advantage_scale = AdvantageScale()
        self.to(device)
        # Autograd trains any networks. For the built-in ones, `loss` has a quicker equivalent.
        self.fast_path: FastPath | None = None
        if not self.shares and covers(self.policy, self.critic):
            self.fast_path = FastPath(self.policy, self.critic, s)
        self.symmetry: Symmetry | None = None
        if self.fast_path and s.symmetry and spec.mirrors:
            self.symmetry = Symmetry(self.policy, self.critic, self.fast_path.weights)
        self.lr_factor, self.teacher_weight = 1.0, 0.0
        weights = self.fast_path.weights if self.fast_path else None
        self.optimizer = make_optimizer(s, self.policy, self.critic, weights)
        can_record = weights is not None and not isinstance(self.optimizer, Soap)
        self._graphs = StepGraphs(device, can_record)

    @cached_property
    def teacher(self) -> Teacher | EnvScript:
        """Read on first use: a run that has outgrown its teacher no longer needs the file."""
        path, spec = self.settings.teacher, self.policy.spec
        return Teacher(Path(path), spec) if path else EnvScript(spec)

    def _teacher_weight(self, env_steps: int) -> float:
        s = self.settings
        if s.teacher:
            return s.teacher_weight * max(1 - env_steps / s.teacher_steps, 0)
        if self.policy.spec.script_at is None or not s.script_steps:
            return 0
        # Weights from another run count its steps too, in their normalizer if they have one.
        learned_from = max(env_steps, int(getattr(self.policy.normalizer, "count", 0)))
        return s.teacher_weight * max(1 - learned_from / s.script_steps, 0) ** 2

    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        snippets = sample_batch(feed, self.settings)
        self.gamma = self.settings.gamma_at(env_steps)
        if feed.curriculum:
            snippets = feed.curriculum.sift(snippets, self.advantages)
        return self.learn_from(snippets, env_steps, feed.attend)

    def learn_from(
        self, snippets: Snippets, env_steps: int, attend: Callable[[], None]
    ) -> dict[str, float]:
        s, policy = self.settings, self.policy
        self.gamma, self.teacher_weight = s.gamma_at(env_steps), self._teacher_weight(env_steps)
        if snippets["valid"].sum() < 2:
            return {}

        if self.symmetry:
            self.symmetry.begin_update()
        all_steps, metrics = self.prepare(snippets)
        start_head = policy.head.frozen()
        kl_weight = s.drift_penalty * metrics["drift"] ** 2
        lr = s.lr_at(env_steps) * (self.lr_factor if s.desired_kl else 1)
        learn = partial(self._learn, start_head, kl_weight, lr)
        for _ in range(s.epochs):
            for steps in all_steps.minibatches(s.minibatch_steps, self.generator, self.ranks):
                attend()
                now = self._graphs.run(learn, steps, kind=learn)
        policy.head.constrain()
        metrics |= self.ranks.mean_metrics(self.minibatch_metrics(steps, now), self.device)
        if s.desired_kl:
            self.lr_factor = adapted_lr_factor(self.lr_factor, metrics["kl"], s.desired_kl)
        return metrics | {"lr": lr, "gamma": self.gamma}

    def _learn(self, start_head: Head, kl_weight: float, lr: float, steps: Steps) -> Predictions:
        """Takes one gradient step. Returns what the networks made of `steps` before it."""
        if not self.fast_path:
            loss, now = self.loss(steps, start_head, kl_weight)
            self.optimizer.minimize(loss, lr, self.settings.max_grad_norm)
            return now
        gradient, now = self.fast_path.gradient(
            steps, start_head, kl_weight, self.entropy_weight, self.teacher_weight
        )
        if self.symmetry:
            self.symmetry.tie(gradient)
        self.optimizer.step(gradient, lr, self.settings.max_grad_norm)
        if self.symmetry and isinstance(self.optimizer, Soap):  # It magnifies rounding errors.
            self.symmetry.tie(self.fast_path.weights.detach())
        return now

    def task_state(self) -> dict[str, Any]:
        return {"lr_factor": self.lr_factor}

    def restore_task_state(self, state: dict[str, Any]) -> None:
        self.lr_factor = float(state.get("lr_factor", 1.0))

    def restore(self, snapshot: Tensors) -> None:
        has_own = any(name.startswith("critic.encoder.") for name in snapshot)
        if self.policy.encoder and has_own == self.shares:
            was = "false" if has_own else "true"
            raise InputError(
                f"the weights were trained with algo.share_encoder={was}. Use the same value"
            )
        super().restore(snapshot)

    def loss(self, steps: Steps, start_head: Head, kl_weight: float) -> tuple[Tensor, Predictions]:
        """`start_head` is a copy of the policy's head from the start of the update."""
        s, head = self.settings, self.policy.head
        if steps.sequences:
            features = self.policy.remember(*steps.sequences)[steps.sequences.valid]
        else:
            features = self.policy.encode(steps.obs)
        out = self.policy.outputs(features, steps.mask)
        log_ratio = head.log_prob(out, steps.action) - steps.start_log_prob
        value = self.critic(self.critic_inputs(steps.critic_obs, features))

        loss = clipped_policy_loss(log_ratio, steps.advantage, s.clip)
        loss = loss + s.value_weight * mse_loss(value, steps.value_target)
        if self.entropy_weight:
            loss = loss - self.entropy_weight * head.entropy(out)
        if kl_weight:
            loss = loss + kl_weight * head.kl(out, start_head, steps.start_out)
        if steps.taught is not None:
            loss = loss + self.teacher_weight * (out - steps.taught).square().sum(dim=1).mean() / 2
        return loss, Predictions(out, log_ratio, value)

    def critic_inputs(self, critic_obs: Tensor, features: Tensor) -> Tensor:
        return torch.cat([critic_obs, features], dim=-1) if self.shares else critic_obs

    def features(self, obs: Tensor, snippets: Snippets) -> Tensor:
        """The policy's, for all of the snippets' [B, T + 1, inputs] normalized observations."""
        if self.policy.memory is None:
            return self.ranks.map(self.policy.encode, obs) if self.policy.encoder else obs
        state, valid = self.tensor(snippets["state"]), self.tensor(snippets["valid"])
        return self.ranks.map(self.policy.remember, obs, state, valid)

    @torch.no_grad()
    def prepare(self, snippets: Snippets) -> tuple[Steps, dict[str, float]]:
        """Updates the normalizers, and gives each valid step its advantage and value target."""
        s, policy, critic = self.settings, self.policy, self.critic
        batch, parts = self.step_columns(snippets), self.observations(snippets)
        obs = policy.observe_packed(parts)  # [B, T + 1, inputs]
        features = self.features(obs, snippets)
        if "critic" in policy.spec.observations:
            critic_obs = critic.normalizer.pack(parts, update=True)
        elif self.shares:
            critic_obs = features[..., :0]
        else:
            critic.normalizer.load_state_dict(policy.normalizer.state_dict())
            critic_obs = obs
        fast = self.fast_path
        critic_inputs = self.critic_inputs(critic_obs, features)
        values = self.ranks.map((fast or critic).value, critic_inputs)  # [B, T + 1]

        snippet, t = batch["valid"].nonzero(as_tuple=True)

        def valid(column: Tensor) -> Tensor:
            """`column[snippet, t]`, in a fraction of the time."""
            return column.flatten(0, 1).index_select(0, snippet * column.shape[1] + t)

        sequences = None
        if policy.memory:
            sequences = Sequences(obs[:, :-1], self.tensor(snippets["state"]), batch["valid"])
            obs = obs[..., :0]
        rows = {column: valid(column) for column in {obs, critic_obs, features}}
        action = valid(batch["action"])
        mask = valid(parts[ACTION_MASK]) if policy.spec.masked else None
        start_out = self.ranks.map((fast or policy).outputs, rows[features], mask)
        start_log_prob = policy.head.log_prob(start_out, action)

        # Where a person took over, the policy's action had no effect, so it gets no weight.
        taken_over = valid(batch["taken_over"])
        rho = (start_log_prob - valid(batch["log_prob"])).exp().masked_fill(taken_over, 0)
        # An estimate of the total variation between the policy that acted and this one.
        drift = (1 - rho.clamp(max=1)).masked_fill(taken_over, 0).mean()

        all_rho = torch.zeros_like(batch["log_prob"]).index_put_((snippet, t), rho)
        target, advantage = weighted_gae(batch, values, self.gamma, s.gae_lambda, _SLACK * all_rho)
        target, advantage = valid(target), valid(advantage)
        explained_variance = 1 - (target - valid(values)).var() / (target.var() + 1e-12)
        advantage = self.advantage_scale(advantage) * rho.clamp(max=MAX_WEIGHT)
        value_target = critic.rescale_to(target)

        steps = Steps(
            obs=rows[obs],
            critic_obs=rows[critic_obs],
            action=action,
            start_out=start_out,
            start_log_prob=start_log_prob,
            advantage=advantage,
            value_target=value_target,
            mask=mask,
            taught=self.tensor(self.teacher.means(snippets)) if self.teacher_weight else None,
            sequences=sequences,
        )
        return steps, {"explained_variance": explained_variance.item(), "drift": drift.item()}

    @torch.no_grad()
    def advantages(self, snippets: Snippets) -> Array:
        """[B, T], by plain GAE, for a curriculum to score levels with. It changes no state."""
        batch, parts = self.step_columns(snippets), self.observations(snippets)
        inputs = [self.critic.normalizer.pack(parts)] if self.critic.normalizer.size else []
        if self.shares:
            inputs.append(self.features(self.policy.normalizer.pack(parts), snippets))
        values = self.critic.value(torch.cat(inputs, dim=-1))
        _, advantage = gae(batch, values, self.gamma, self.settings.gae_lambda)
        return advantage.cpu().numpy()

    @torch.no_grad()
    def minibatch_metrics(self, steps: Steps, now: Predictions) -> dict[str, float]:
        clip, ratio_less_one = self.settings.clip, now.log_ratio.expm1()
        metrics = {
            "policy_loss": clipped_policy_loss(now.log_ratio, steps.advantage, clip).item(),
            "value_loss": mse_loss(now.value, steps.value_target).item(),
            "entropy": self.policy.head.entropy(now.out).item(),
            "kl": (ratio_less_one - now.log_ratio).mean().item(),
            "clip_fraction": (ratio_less_one.abs() > clip).float().mean().item(),
        }
        if steps.taught is not None:
            metrics["teacher_gap"] = mse_loss(now.out, steps.taught).sqrt().item()
        return metrics
