"""What SAC, TD3 and MADDPG share: policies, critics, and the batches that they learn from."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from onstage_learner.algorithms.off_policy.algorithm import Learned, OffPolicy
from onstage_learner.algorithms.off_policy.networks import (
    Critics,
    Policies,
    Target,
    extra_size,
    mlp_stack,
    observation_sizes,
)
from onstage_learner.algorithms.off_policy.settings import OffPolicySettings
from onstage_learner.algorithms.off_policy.transitions import Batch, Observed, n_step_transitions
from onstage_learner.models.encoders.encoder import make_normalizer
from onstage_learner.models.mlp import inner_type
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.packed_rows import is_packed, join_floats
from onstage_learner.ops.action_values import critic_loss
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.specs import EnvSpec


class ActorCritic(OffPolicy[Batch]):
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
        super().__init__(settings, spec, generator, device)
        inner = inner_type(settings.precision, settings.hidden, device)
        self.policy = Policies(settings, spec, head, generator, inner)
        self.critics = Critics(settings, spec, copies, generator, self.critic_body)
        has_critic_group = extra_size(spec) > 0 and not spec.agents
        self.extra_normalizer = (
            make_normalizer(settings, {}, spec.parts("critic")) if has_critic_group else None
        )
        self.to(device)

        self.policy_optimizer = self.optimizer_for(self.policy.parameters())
        self.critic_optimizer = self.optimizer_for(self.critics.parameters())
        self.target_critics = Target(self.critics)
        seed = int(torch.randint(1 << 62, (), generator=generator))
        self.noise = torch.Generator(device).manual_seed(seed)

    def critic_body(self, inputs: int, members: int) -> nn.Module:
        """A stack of MLPs, each with one output."""
        s, hidden = self._settings, self._settings.hidden
        encoded = s.encodes(self._spec.observations["policy"])
        if encoded and not hidden:  # Or the value would be linear in the action.
            hidden = (sum(self.policy.encoders.sizes),)
        inner = inner_type(s.precision, s.hidden, self.device)
        return mlp_stack(s, [inputs, *hidden, 1], members, self.generator, inner, encoded)

    def in_reward_units(self, rewards: Tensor) -> Tensor:
        return self.reward_unit(rewards, (self.critics.body, self.target_critics.network.body))

    def optimizer_for(self, parameters: Iterable[nn.Parameter]) -> Adam:
        return Adam(parameters)

    def batches(self, snippets: Snippets, weights: Tensor, rows: Tensor) -> Iterator[Batch]:
        transitions = self.transitions(snippets, weights)
        shuffled = (column.index_select(0, rows.flatten()) for column in transitions)
        batches = zip(*(column.split(rows.shape[1]) for column in shuffled), strict=True)
        return map(Batch._make, batches)

    def error_sizes(self, batch: Batch, td_error: Tensor) -> Tensor:
        plays = batch.weight.T > 0
        return (td_error.abs() * plays).mean(dim=(0, 1))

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
        return batch._replace(
            action=batch.action * self.policy.by_output(batch.weight > 0),
            reward=self.in_reward_units(batch.reward),
        )

    def _observe(self, parts: dict[str, Tensor]) -> Observed:
        obs = self.policy.normalizer.pack(parts, update=True)
        if self._spec.agents:
            plays = parts["critic"]
            if is_packed(obs):  # The critics' encoders give zeros for an agent that is out.
                return Observed(obs, join_floats(plays, obs), plays)
            sizes = torch.tensor(observation_sizes(self._spec), device=self.device)
            in_play = plays.repeat_interleave(sizes, dim=2)
            return Observed(obs, torch.cat([obs * in_play, plays], dim=2), plays)
        state = obs
        if self.extra_normalizer:
            extra = self.extra_normalizer.update_and_apply(parts)
            state = join_floats(extra, obs) if is_packed(obs) else torch.cat([obs, extra], dim=2)
        return Observed(obs, state, plays=torch.ones((*obs.shape[:-1], 1), device=self.device))

    def generators(self) -> list[torch.Generator]:
        return [self.noise]

    def normal(self, *shape: int) -> Tensor:
        """Standard normal noise, for a `shape` that ends in [B, actions]."""
        draw = partial(torch.randn, generator=self.noise, device=self.device)
        return self.ranks.noise(draw, list(shape), axis=-2)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Noise from 0 to 1, for a `shape` that begins with B."""
        draw = partial(torch.rand, generator=self.noise, device=self.device)
        return self.ranks.noise(draw, list(shape), axis=0)
