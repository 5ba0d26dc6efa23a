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
from onstage_learner.models.settings import Activation, Widths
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

    lr_decay_steps: PositiveInt | None = AlgorithmSettings.with_default("lr_decay_steps", None)
    hidden: Widths = Field(
        (256, 256),
        description="Sizes of the hidden layers of the policy and of each critic, after the "
        "encoder if there is one. Frugal SAC's critics use `critic_hidden` instead.",
    )
    activation: Activation = AlgorithmSettings.with_default("activation", "relu")
    snippet_length: int = AlgorithmSettings.with_default("snippet_length", 32)
    new_steps: PositiveInt = Field(
        512,
        le=1 << 24,
        description="Number of new env steps that each update waits for. Actors get a new policy "
        "after each update. It must be a multiple of `snippet_length`.",
        json_schema_extra=elsewhere("train_freq"),
    )
    replay_ratio: float = Field(
        64.0,
        gt=0,
        le=100_000,
        description="Steps sampled from replay for each new env step. Adding actors does not "
        "change the ratio. A value equal to `batch_size` gives one gradient step per env step.",
        json_schema_extra=elsewhere("samples_per_insert", "gradient_steps", "utd"),
    )
    batch_size: int = Field(
        256,
        ge=1,
        le=1 << 20,
        description="Number of steps sampled from replay for each gradient step.",
    )
    capacity: PositiveInt = Field(
        1_000_000,
        le=1 << 32,
        description="Size of the replay buffer, in env steps. With shards, it is split evenly "
        "among them.",
        json_schema_extra=elsewhere("buffer_size"),
    )
    warm_up: NonNegativeInt = Field(
        5000,
        description="Number of env steps that replay must hold before learning starts. Until "
        "then, actors take random actions, unless the run starts from trained weights.",
        json_schema_extra=elsewhere("learning_starts", "start_steps"),
    )
    warm_up_hold: int = Field(
        16,
        ge=1,
        le=10_000,
        description="Maximum number of steps for which each random action of the warm-up is "
        "repeated. Long repeats reach distant states, such as the flag in "
        "MountainCar, but can tip a robot over.",
    )
    save_replay: bool = Field(
        True,
        description="Whether to save the replay buffer with each checkpoint, and restore it on a "
        "resume. `false` saves disk space, and a resumed run first collects `warm_up` "
        "steps with its policy.",
    )
    gamma: float = Field(
        0.99,
        ge=0,
        le=1,
        description="Discount factor for future rewards.",
        json_schema_extra=elsewhere("discount"),
    )
    n_steps: int = Field(
        1,
        ge=1,
        le=100,
        description="Number of rewards in each n-step target, before it bootstraps from a value. "
        "A target has fewer at the end of an episode or of a snippet.",
    )
    tau: float = Field(
        0.005,
        gt=0,
        le=1,
        description="Soft update coefficient: the fraction by which the target networks move "
        "toward the trained networks for each gradient step.",
    )
    priority_exponent: Share = Field(
        0.0,
        description="Exponent of prioritized replay (alpha). Whole snippets are sampled in "
        "proportion to their mean TD error raised to this power. 0 samples uniformly.",
    )
    importance_exponent: Share = Field(
        0.5,
        description="Exponent of the importance weights in prioritized replay (beta). 1 fully "
        "corrects the bias of prioritized sampling, and 0 does not correct it. It has "
        "no effect if `priority_exponent` is 0.",
    )
    hindsight: int = Field(
        0,
        ge=0,
        le=16,
        description="Hindsight experience replay (HER): the number of extra copies of each step, "
        "each with a goal that the episode reached later. 0 turns HER off, and 4 is usual. It "
        "needs a goal env with one agent, so MADDPG can't use it.",
        json_schema_extra=elsewhere("her", "n_sampled_goal", "replay_buffer_class"),
    )
    max_grad_norm: PositiveFloat = Field(
        1000.0,
        description="Maximum norm of the gradient. A gradient with a larger norm is scaled down "
        "before the optimizer uses it.",
    )
    real_share: RealShare = 0.5
    demo_share: float = Field(
        0.5,
        ge=0,
        lt=1,
        description="Fraction of each batch that comes from demonstrations, if there are any. "
        "Demonstrations are the recordings in `demos`, and the steps in which a "
        "person took over a device.",
    )
    demos: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (),
        description="Folders of recorded steps to use as demonstrations. `onstage actor --record` "
        "writes such folders.",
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
                f"is less than one algo.batch_size ({self.batch_size}). Raise algo.new_steps or "
                "algo.replay_ratio, or lower algo.batch_size"
            )
        return self

    def misfit(self, spec: EnvSpec) -> str:
        if misfit := super().misfit(spec):
            return misfit
        if self.hindsight and not has_goals(spec):
            return (
                "algo.hindsight needs a Dict observation with the arrays achieved_goal and "
                "desired_goal. Both must have the same shape, and neither may be in "
                f"env.leave_out. The observation is {spec.observations['policy']!s:.500}"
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

    name: str = Field(
        "sac",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    initial_temperature: PositiveFloat = Field(
        0.2,
        description="Initial weight of the entropy bonus (SAC's alpha). SAC then adjusts the "
        "weight to reach `target_entropy`.",
        json_schema_extra=elsewhere("alpha", "ent_coef"),
    )
    target_entropy: float = Field(
        -1.0,
        le=0.69,
        description="Entropy that SAC aims for, per action dimension. A higher value keeps the "
        "policy more random.",
    )


class FrugalSACSettings(SACSettings):
    name: str = Field(
        "frugal-sac",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    lr: PositiveFloat = SACSettings.with_default("lr", 4e-3)
    lr_decay_steps: PositiveInt | None = SACSettings.with_default("lr_decay_steps", 50_000)
    hidden: Widths = Field(
        (128, 128),
        description="Sizes of the hidden layers of the policy and of each critic, after the "
        "encoder if there is one. Frugal SAC's critics use `critic_hidden` instead.",
    )
    batch_size: int = SACSettings.with_default("batch_size", 128)
    warm_up: NonNegativeInt = SACSettings.with_default("warm_up", 2500)
    tau: float = SACSettings.with_default("tau", 0.03)
    initial_temperature: PositiveFloat = SACSettings.with_default("initial_temperature", 0.01)
    target_entropy: float = SACSettings.with_default("target_entropy", -0.5)
    critic_hidden: Widths = Field(
        (128, 128),
        min_length=1,
        description="Sizes of the residual critics. `[128, 256, 256]` gives 128 features and two "
        "residual blocks, each with 256 hidden units. The critics always use ReLU and float32.",
    )
    bins: int = Field(
        51,
        ge=2,
        le=1000,
        description="Number of bins in each critic's distribution over returns. The range of the "
        "bins grows to fit the rewards.",
    )
    policy_delay: PositiveInt = Field(
        2,
        description="Number of gradient steps that the critics take for each gradient step of the "
        "policy.",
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

    name: str = Field(
        "td3",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    noise: float = Field(
        0.1,
        gt=0,
        le=1,
        description="Standard deviation of the exploration noise, with the action range scaled to "
        "[-1, 1]. With discrete actions, each episode instead takes random actions at its own "
        "rate, up to this probability.",
        json_schema_extra=elsewhere("exploration_noise", "action_noise"),
    )
    target_noise: NonNegativeFloat = Field(
        0.2,
        description="Standard deviation of the smoothing noise on the target policy's Box "
        "actions. The noise is clipped at 2.5 times this value.",
        json_schema_extra=elsewhere("policy_noise", "target_policy_noise"),
    )
    policy_delay: PositiveInt = Field(
        2,
        description="Number of gradient steps that the critics take for each gradient step of the "
        "policy.",
    )
    twin: bool = Field(
        True,
        description="Whether to train two critics, and use the lower of their values in targets "
        "(clipped double Q-learning).",
    )
    output_penalty: NonNegativeFloat = Field(
        1e-3,
        description="Weight of a penalty on the policy's squared outputs. The penalty keeps the "
        "final tanh from saturating.",
    )

    def architecture(self) -> dict[str, object]:
        return super().architecture() | {"twin": self.twin}

    def unused_with(self, spec: EnvSpec) -> tuple[str, ...]:
        return ("target_noise",) if spec.action.choices else ()


class MADDPGSettings(TD3Settings):
    MULTI_AGENT = True

    name: str = Field(
        "maddpg",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    rivalry: Share = Field(
        0.0,
        description="How much the agents compete. Each agent learns from its own reward minus "
        "this fraction of the other agents' mean reward. 1 makes a two-player game "
        "zero-sum.",
    )

    def rewards(self, given: "torch.Tensor") -> "torch.Tensor":
        others = (given.sum(dim=-1, keepdim=True) - given) / max(1, given.shape[-1] - 1)
        return given - self.rivalry * others
