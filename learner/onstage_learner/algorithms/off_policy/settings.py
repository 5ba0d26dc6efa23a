"""The settings and the table of the off-policy algorithms."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from onstage_learner.algorithms.settings import AlgorithmSettings, RealShare
from onstage_learner.models.settings import Widths
from onstage_protos.data.hindsight import HINDSIGHT, has_goals, hindsight_orders
from onstage_protos.data.snippets import DEMOS, REAL
from onstage_protos.data.spaces import ActionMap
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere
from onstage_protos.v1.learner_pb2 import Orders
from onstage_replay.tables import Table

if TYPE_CHECKING:
    import torch

TRANSITIONS = "transitions"


class OffPolicySettings(AlgorithmSettings):
    MUTABLE = (*AlgorithmSettings.MUTABLE, "gamma", "tau", "n_steps", "batch_size", "replay_ratio")
    MUTATION: ClassVar[dict[str, str]] = {
        "lr": "mutate_float",
        "tau": "mutate_float",
        "gamma": "mutate_discount",
    }
    PBT_INTERVAL = 20_000

    lr_decay_steps: PositiveInt | None = Field(
        None, description="The rate is lr / (1 + env steps / this). null keeps it constant."
    )
    hidden: Widths = Field(
        (256, 256),
        description="Widths of the layers after any encoder, in the policy and in the critics.",
    )
    activation: Literal["tanh", "relu", "elu"] = Field(
        "relu", description="The activation between layers."
    )
    snippet_length: int = Field(32, ge=2, le=10_000, description="Steps in a snippet.")
    new_steps: PositiveInt = Field(
        512,
        le=1 << 24,
        description="Env steps for each update: a multiple of snippet_length.",
        json_schema_extra=elsewhere("train_freq"),
    )
    replay_ratio: float = Field(
        64.0,
        gt=0,
        le=100_000,
        description="Steps sampled for each one stored. batch_size gives a gradient step for each.",
        json_schema_extra=elsewhere("samples_per_insert", "gradient_steps", "utd"),
    )
    batch_size: int = Field(256, ge=1, le=1 << 20, description="Steps in each gradient step.")
    capacity: PositiveInt = Field(
        1_000_000,
        le=1 << 32,
        description="Steps that replay keeps.",
        json_schema_extra=elsewhere("buffer_size"),
    )
    warm_up: NonNegativeInt = Field(
        5000,
        description="Steps in replay before it learns. A new run acts at random first.",
        json_schema_extra=elsewhere("learning_starts", "start_steps"),
    )
    warm_up_hold: int = Field(
        16, ge=1, le=10_000, description="The most steps for which a warm-up action is repeated."
    )
    save_replay: bool = Field(True, description="Save replay with each checkpoint, and restore it.")
    gamma: float = Field(
        0.99, ge=0, le=1, description="Discount.", json_schema_extra=elsewhere("discount")
    )
    n_steps: int = Field(1, ge=1, le=100, description="Rewards in each target, before the value.")
    tau: float = Field(
        0.005, gt=0, le=1, description="How far target networks follow, for each gradient step."
    )
    priority_exponent: Share = Field(
        0.0, description="Snippets are drawn by their TD error to this power. 0 is uniform."
    )
    importance_exponent: Share = Field(
        0.5, description="Importance weights' power: 1 fully corrects for priorities."
    )
    hindsight: int = Field(
        0,
        ge=0,
        le=16,
        description="For goal envs: copies of each step, with goals that were reached later.",
        json_schema_extra=elsewhere("her", "n_sampled_goal", "replay_buffer_class"),
    )
    max_grad_norm: PositiveFloat = Field(1000.0, description="Longer gradients are scaled to this.")
    real_share: RealShare = 0.5
    demo_share: float = Field(
        0.5, ge=0, lt=1, description="Share of each batch for takeovers and recordings."
    )
    demos: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="Folders that `onstage actor --record` has written."
    )

    @field_validator("demos")
    @classmethod
    def _from_anywhere(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(user_path(path).absolute()) for path in paths)

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.new_steps % self.snippet_length:
            raise ValueError(
                f"algo.new_steps ({self.new_steps}) must be a multiple of "
                f"algo.snippet_length ({self.snippet_length})"
            )
        if self.capacity < (least := max(self.warm_up, self.new_steps)):
            raise ValueError(
                f"algo.capacity ({self.capacity}) must be at least algo.warm_up and "
                f"algo.new_steps ({least})"
            )
        if (sampled := self.new_steps * self.replay_ratio) < self.batch_size:
            raise ValueError(
                f"an update samples algo.new_steps x algo.replay_ratio = {sampled:g} steps, which "
                f"is less than one algo.batch_size ({self.batch_size})"
            )
        return self

    def misfit(self, spec: EnvSpec) -> str:
        if misfit := super().misfit(spec):
            return misfit
        if self.hindsight and not has_goals(spec):
            return (
                "algo.hindsight needs a Dict observation with the arrays achieved_goal and "
                "desired_goal, of one shape and not in env.leave_out, and the networks get "
                f"{spec.observations['policy']!s:.500}"
            )
        return ""

    def orders(self) -> Orders:
        orders = super().orders()
        if self.hindsight:
            orders.algorithm.CopyFrom(hindsight_orders(self.hindsight))
        return orders

    def rewards(self, given: "torch.Tensor") -> "torch.Tensor":
        """The [..., agents] rewards that the agents learn from, given the env's."""
        return given

    def outpaces_actors(self) -> bool:
        return True

    def demonstrations(self) -> tuple[str, ...]:
        return self.demos

    def shares(self, sizes: Mapping[str, int]) -> dict[str, float]:
        """Each table's share of a batch. An empty table has none (Ball et al., 2023)."""
        demo_share = self.demo_share if sizes[DEMOS] else 0
        wanted = {TRANSITIONS: 1 - self.real_share, REAL: self.real_share}
        if self.hindsight and sizes[HINDSIGHT]:
            wanted[TRANSITIONS] /= 1 + self.hindsight
            wanted[HINDSIGHT] = self.hindsight * wanted[TRANSITIONS]
        filled = {table: share for table, share in wanted.items() if sizes[table]}
        total = sum(filled.values())
        shares = {table: (1 - demo_share) * share / total for table, share in filled.items()}
        if demo_share:
            shares[DEMOS] = demo_share
        return shares

    def snippets_per_update(self) -> int:
        return self.new_steps // self.snippet_length

    def tables(self) -> list[Table]:
        size = math.ceil(self.capacity / self.snippet_length)
        sampler: Literal["uniform", "prioritized"]
        sampler = "prioritized" if self.priority_exponent else "uniform"
        backlog = self.snippets_per_update()
        tables = [
            Table(TRANSITIONS, size, sampler, saved=self.save_replay, backlog=backlog),
            Table(REAL, size, sampler, local=True, saved=True, takeovers_to=DEMOS, backlog=backlog),
            Table(DEMOS, size, sampler, fresh=False),
        ]
        if self.hindsight:
            copies = size * self.hindsight
            tables.append(Table(HINDSIGHT, copies, sampler, fresh=False, saved=self.save_replay))
        return tables


class ActorCriticSettings(OffPolicySettings):
    def orders(self) -> Orders:
        orders = super().orders()
        orders.learns_the_limits = True
        return orders

    def misfit(self, spec: EnvSpec) -> str:
        if spec.action.choices and not (spec.agents or self.MULTI_AGENT):
            return f"{self.name} needs a Box of actions, and the env has {spec.action}"
        if misfit := super().misfit(spec):
            return misfit
        if not (spec.action.choices or ActionMap(spec.action).bounded):
            return f"{self.name} needs bounds on every action, and the env has {spec.action}"
        return ""


class SACSettings(ActorCriticSettings):
    MUTABLE = (*OffPolicySettings.MUTABLE, "target_entropy")
    MUTATION: ClassVar[dict[str, str]] = OffPolicySettings.MUTATION | {
        "target_entropy": "mutate_float"
    }

    name: str = Field("sac", description="The algorithm.")
    initial_temperature: PositiveFloat = Field(
        0.2,
        description="The first weight of entropy, which is then learned.",
        json_schema_extra=elsewhere("alpha", "ent_coef"),
    )
    target_entropy: float = Field(
        -1.0, le=0.69, description="Entropy to aim for, per element of an action."
    )


class FrugalSACSettings(SACSettings):
    name: str = Field("frugal-sac", description="The algorithm.")
    lr: PositiveFloat = SACSettings.with_default("lr", 4e-3)
    lr_decay_steps: PositiveInt | None = SACSettings.with_default("lr_decay_steps", 50_000)
    hidden: Widths = Field((128, 128), description="Widths of the policy's layers.")
    batch_size: int = SACSettings.with_default("batch_size", 128)
    warm_up: NonNegativeInt = SACSettings.with_default("warm_up", 2500)
    tau: float = SACSettings.with_default("tau", 0.03)
    initial_temperature: PositiveFloat = SACSettings.with_default("initial_temperature", 0.01)
    target_entropy: float = SACSettings.with_default("target_entropy", -0.5)
    critic_hidden: Widths = Field(
        (128, 128),
        min_length=1,
        description="The width of the critics' features, and then that within each block.",
    )
    bins: int = Field(51, ge=2, le=1000, description="Values that a critic gives a chance to.")
    policy_delay: PositiveInt = Field(
        2, description="Critics' gradient steps for each of the policy's."
    )

    def architecture(self) -> dict[str, object]:
        own = self.model_dump(mode="json", include={"critic_hidden", "bins"})
        return super().architecture() | own


class TD3Settings(ActorCriticSettings):
    MUTABLE = (
        *OffPolicySettings.MUTABLE,
        "noise",
        "target_noise",
        "policy_delay",
        "output_penalty",
    )
    MUTATION: ClassVar[dict[str, str]] = OffPolicySettings.MUTATION | {"noise": "mutate_float"}

    name: str = Field("td3", description="The algorithm.")
    noise: float = Field(
        0.1,
        gt=0,
        le=1,
        description="Actors' noise on Box actions, 2 wide in all, or the chance of a random one.",
        json_schema_extra=elsewhere("exploration_noise", "action_noise"),
    )
    target_noise: NonNegativeFloat = Field(
        0.2,
        description="Noise on the target policy's Box actions, cut at 2.5 times this.",
        json_schema_extra=elsewhere("policy_noise", "target_policy_noise"),
    )
    policy_delay: PositiveInt = Field(
        2, description="Critics' gradient steps for each of the policy's."
    )
    twin: bool = Field(True, description="Two critics, of which targets take the lower.")
    output_penalty: NonNegativeFloat = Field(
        1e-3, description="Weight of the policy's squared outputs, so that they don't saturate."
    )

    def architecture(self) -> dict[str, object]:
        return super().architecture() | {"twin": self.twin}


class MADDPGSettings(TD3Settings):
    MULTI_AGENT = True

    name: str = Field("maddpg", description="The algorithm.")
    rivalry: Share = Field(
        0.0, description="Each agent learns from its reward, less this share of the others' mean."
    )

    def rewards(self, given: "torch.Tensor") -> "torch.Tensor":
        others = (given.sum(dim=-1, keepdim=True) - given) / max(1, given.shape[-1] - 1)
        return given - self.rivalry * others
