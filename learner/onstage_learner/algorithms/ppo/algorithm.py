"""PPO (Schulman et al., 2017) that stays right when its data is a few versions old.

It clips around the policy as it stands at the start of the update, not around the one that acted
(Hilton et al., 2022), and takes V-trace targets from fresh values (Espeholt et al., 2018).
The clip holds the policy only at the actions in the batch, and those of old data are off to one
side, so the further the policy has drifted from them, in total variation, the more a penalty on
divergence holds it.
On fresh data all this reduces to ordinary PPO with GAE.
"""

import copy

import torch
from torch import Tensor

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.ppo.settings import QUEUE, PPOSettings
from onstage_learner.feed import Feed
from onstage_learner.models.advantage_scale import AdvantageScale
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.optimizer import Adam
from onstage_learner.ops.losses import MAX_WEIGHT, clipped_policy_gradient, clipped_policy_loss
from onstage_learner.ops.returns import vtrace
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec

_SLACK = 4.0
"""Returns flow whole through an action until it is this many times less likely than it was.

Cutting at once, as V-trace does, leaves too little of lambda after a few updates. The price is a
critic that learns nearly the value of the policies that acted.
"""


class PPO(Algorithm):
    policy: PolicyNetwork

    def __init__(
        self, settings: PPOSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(generator, device)
        self.settings = s = settings
        self.policy = PolicyNetwork.from_settings(s, spec, generator, s.initial_std)
        self.critic = Critic(s, spec, generator)
        self.advantage_scale = AdvantageScale()
        self.optimizer = Adam(self.to(device).parameters(), s.momentum)

    def vtrace(
        self, batch: dict[str, Tensor], values: Tensor, rho: Tensor
    ) -> tuple[Tensor, Tensor]:
        return vtrace(
            v_tm1=values[:, :-1],
            v_t=values[:, 1:],
            r_t=batch["reward"],
            discount_t=self.settings.gamma * ~batch["terminated"],
            trace_t=self.settings.gae_lambda * ~batch["truncated"],
            rho_tm1=_SLACK * rho * batch["valid"],
        )

    @torch.no_grad()
    def advantages(self, snippets: Snippets) -> Array:
        """[B, T], by plain GAE. It learns nothing."""
        batch, critic = self.step_columns(snippets), self.critic
        values = critic.value(critic.normalizer(self.observations(snippets)))
        return self.vtrace(batch, values, torch.ones_like(batch["reward"]))[1].cpu().numpy()

    @torch.inference_mode()
    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        s, policy, critic = self.settings, self.policy, self.critic
        count = feed.batch_size(s.snippets_per_update(), s.max_lag)
        snippets = feed.sample(QUEUE, count, s.max_lag, s.real_share)
        if feed.curriculum:
            snippets = feed.curriculum.sift(snippets, self.advantages)
        batch, parts = self.step_columns(snippets), self.observations(snippets)
        valid = batch["valid"]  # [B, T]
        if valid.sum() < 2:
            return {}

        obs = critic_obs = policy.observe(parts)
        if shared := "critic" not in policy.spec.observations:
            critic.normalizer.load_state_dict(policy.normalizer.state_dict())
        else:
            critic_obs = critic.normalizer.update_and_apply(parts)
        values = critic.value(critic_obs)  # [B, T + 1]
        kept = valid.nonzero(as_tuple=True)
        obs, action = obs[kept], batch["action"][kept]
        start_head, start_out = copy.deepcopy(policy.head), policy.body.trace(obs)[0].contiguous()
        start_log_prob = policy.head.log_prob(start_out, action)
        rho = torch.ones_like(batch["log_prob"])
        rho[kept] = (start_log_prob - batch["log_prob"][kept]).exp()
        overruled = batch["taken_over"]  # The policy's sample had no effect, so it has no weight.
        drift = (1 - rho.clamp(max=1)).masked_fill_(overruled, 0)[kept].mean().item()
        rho.masked_fill_(overruled, 0)

        target, advantage = (each[kept] for each in self.vtrace(batch, values, rho))
        unexplained = (target - values[kept]).var() / (target.var() + 1e-12)
        target = critic.rescale_to(target)
        advantage = self.advantage_scale(advantage) * rho[kept].clamp(max=MAX_WEIGHT)

        # The gradients are written out: with networks this small, autograd doubles their cost.
        lr, kl_weight = s.lr_at(env_steps), s.drift_penalty * drift**2
        critic_obs = obs if shared else critic_obs[kept]
        rows = obs, critic_obs, action, start_out, start_log_prob, advantage, target
        for _ in range(s.epochs):
            for x, critic_x, a, was, start, adv, y in self.minibatches(rows, s.minibatch_steps):
                feed.attend()
                out, through_body = policy.body.trace(x)
                log_prob, through_head = policy.head.trace(out, a)
                log_ratio = log_prob.sub_(start)
                at_log_prob = clipped_policy_gradient(log_ratio, adv, s.clip)
                at_out, gradients = through_head(at_log_prob, -s.entropy_weight)
                pulls = policy.head.kl_gradients(out, start_head, was)
                for gradient, pull in zip((at_out, *gradients), pulls, strict=True):
                    gradient.add_(pull, alpha=kl_weight)
                gradients += through_body(at_out)

                value, through_critic = critic.body.trace(critic_x)
                error = value.sub_(y[:, None])
                gradients += through_critic(error * (2 * s.value_weight / len(y)))
                self.optimizer.descend(gradients, lr, s.max_grad_norm)

        policy.head.constrain()
        return {
            "policy_loss": clipped_policy_loss(log_ratio, adv, s.clip).item(),
            "value_loss": error.square().mean().item(),
            "entropy": policy.head.entropy(out).item(),
            "kl": (log_ratio.expm1() - log_ratio).mean().item(),
            "clip_fraction": (log_ratio.expm1().abs() > s.clip).float().mean().item(),
            "explained_variance": 1 - unexplained.item(),
            "drift": drift,
            "lr": lr,
        }
