"""PPO's settings and table."""

from collections.abc import Container
from random import Random
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from onstage_learner.algorithms.settings import AlgorithmSettings, RealShare
from onstage_learner.models.encoders.images import has_image
from onstage_learner.models.settings import STATE_VECTORS
from onstage_learner.server.batch_size import least_batch
from onstage_protos.data.snippets import REAL, state_column
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import elsewhere
from onstage_protos.v1 import learner_pb2
from onstage_replay.tables import Table

QUEUE = "queue"
_SHORTEST_SNIPPET = 16
"""`sized_for` shortens snippets to no less, or advantages would rest almost all on the critic."""
_MAX_BATCH_STEPS = 1 << 24
_AUTO_STEPS, _AUTO_HORIZONS = (300_000, 1_200_000), (100, 400)
_ENTROPY_TO_MUTATE = 0.005
_ENTROPY_IN_GAMES = 0.25
"""With none, two players settle on a few games, and never learn to answer any other move."""


class PPOSettings(AlgorithmSettings):
    MASKS = MEMORY = True
    MUTABLE = (
        *AlgorithmSettings.MUTABLE,
        *("gamma", "gae_lambda", "clip", "entropy_weight", "value_weight", "max_grad_norm"),
        *("drift_penalty", "momentum", "epochs", "minibatch_steps"),
    )
    MUTATION: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("lr", "entropy_weight"), "mutate_float"),
        **dict.fromkeys(("gamma", "gae_lambda"), "mutate_discount"),
    }
    PBT_PATIENCE = 4

    name: str = Field(
        "ppo",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    share_encoder: bool | None = Field(
        None,
        description="Whether the policy and the critic share one encoder. `null` shares it if the "
        "observation has an image, or with `model=cnn`. A policy with `memory` always "
        "shares it.",
        json_schema_extra=elsewhere("share_features_extractor"),
    )
    symmetry: bool = Field(
        True,
        description="Whether to make the policy left-right symmetric, so that a robot learns both "
        "sides at once. Of the built-in envs, it affects only symmetric legged robots. It needs a "
        "built-in MLP without `memory`.",
    )
    desired_kl: PositiveFloat | None = Field(
        None,
        description="Target KL divergence per update. The learning rate is divided by 1.5 when "
        "the KL is over twice the target, and multiplied by 1.5 when under half. It stays within "
        "0.01 to 10 times the decayed `lr`. `null` turns this off.",
        json_schema_extra=elsewhere("kl_threshold"),
    )
    optimizer: Literal["auto", "adam", "soap"] = Field(
        "auto",
        description="The optimizer. `soap` usually needs fewer env steps than `adam`, and works "
        "only with the built-in MLP. `auto` uses it on a CPU, for one agent with no `teacher`, up "
        "to 384 inputs, and layers of up to 128 units.",
    )
    momentum: float = Field(
        0.5,
        ge=0,
        lt=1,
        description="Momentum (beta1) of the optimizer. The default is below the usual 0.9, "
        "which can push the policy far past `clip` when the data is a few policy "
        "versions old.",
    )
    batch_steps: PositiveInt = Field(
        2048,
        le=_MAX_BATCH_STEPS,
        description="Env steps in each update's batch, over all envs. It must be a multiple of "
        "`snippet_length`. Unless you set it, it grows when there are so many envs that data "
        "would get older than `max_lag`.",
    )
    minibatch_steps: PositiveInt = Field(
        512,
        description="Minibatch size: the number of env steps that each gradient step trains on. "
        "It can't exceed `batch_steps`.",
        json_schema_extra=elsewhere("minibatch_size"),
    )
    epochs: PositiveInt = Field(
        5,
        description="Number of passes over the batch in each update.",
        json_schema_extra=elsewhere("n_epochs"),
    )
    gamma: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = Field(
        "auto",
        description="Discount factor for future rewards. `auto` starts at 0.99, and rises to "
        "0.9975 between 300,000 and 1.2 million env steps. In a population, `auto` "
        "means 0.99.",
        json_schema_extra=elsewhere("discount"),
    )
    gae_lambda: float = Field(
        0.97,
        ge=0,
        le=1,
        description="Lambda of generalized advantage estimation (GAE). Higher values give less "
        "bias and more variance. On old data, V-trace corrects the estimate, with the "
        "same lambda.",
        json_schema_extra=elsewhere("lambda", "lam", "tau"),
    )
    clip: PositiveFloat = Field(
        0.2,
        description="PPO's clip range. The loss stops rewarding a change once an action's "
        "probability, relative to the start of the update, is below `1 - clip` or "
        "above `1 + clip`.",
        json_schema_extra=elsewhere("clip_range", "e_clip"),
    )
    drift_penalty: NonNegativeFloat = Field(
        8.0,
        description="Strength of the KL penalty that protects PPO from old data. The penalty's "
        "weight is this value times the square of the `drift` metric. 0 turns the "
        "penalty off.",
    )
    entropy_weight: NonNegativeFloat | Literal["auto"] = Field(
        "auto",
        description="Weight of the entropy bonus. For Box actions, `auto` is 0.03 divided by the "
        "action size, at most 0.01. For discrete actions, `auto` is 0.25 in self-play and 0 "
        "otherwise.",
        json_schema_extra=elsewhere("ent_coef", "entropy_coef"),
    )
    value_weight: PositiveFloat = Field(
        0.5,
        description="Weight of the critic's value loss in the total loss.",
        json_schema_extra=elsewhere("vf_coef"),
    )
    max_grad_norm: PositiveFloat = Field(
        1.0,
        description="Maximum norm of the gradient. A gradient with a larger norm is scaled down "
        "before the optimizer uses it.",
    )
    initial_std: PositiveFloat | None = Field(
        None,
        description="Initial standard deviation of the noise on Box actions, with the action "
        "range scaled to [-1, 1]. PPO then learns it. `null` means 1 divided by the "
        "square root of the action size.",
        json_schema_extra=elsewhere("log_std_init"),
    )
    max_lag: NonNegativeInt = Field(
        16,
        description="Maximum age of training data, in policy versions. The learner drops a "
        "snippet that began more versions ago.",
    )
    real_share: RealShare = 0.5
    teacher: str | None = Field(
        None,
        description="Run folder or policy file of a teacher to imitate while PPO learns. The "
        "teacher must be a PPO policy with Box actions and no memory. It may also see the "
        "critic's observations.",
    )
    teacher_weight: PositiveFloat = Field(
        10.0,
        description="Initial weight of the imitation loss, which is half the squared distance "
        "from the teacher's action. It applies to `teacher`, and to an env's scripted "
        "controller (see `script_steps`).",
    )
    teacher_steps: PositiveInt = Field(
        5_000_000,
        description="Env steps over which the weight of imitating `teacher` falls linearly from "
        "`teacher_weight` to zero. After that, the run does not need the teacher's "
        "file.",
    )
    script_steps: NonNegativeInt = Field(
        300_000,
        description="Env steps for which a new policy imitates the env's scripted controller, if "
        "the env has one, as `joystick` does. The weight falls from `teacher_weight` "
        "to zero. 0 turns the imitation off.",
    )
    share_policy: bool | None = Field(
        None,
        description="Whether agents with the same spaces share one policy. With `null`, they "
        "share only if their names match apart from a final number, such as `archer_0` and "
        "`archer_1`.",
    )
    central_critic: bool = Field(
        False,
        description="Whether each agent's critic sees the observations of all agents, as in "
        "MAPPO. Each policy still sees only its own. Images are not supported.",
    )
    self_play: bool | None = Field(
        None,
        description="Whether to play some games against a pool of past policies, in an env with "
        "two agents. `null` does so if the agents take turns and the game is zero-sum.",
    )
    pool_size: int = Field(
        16,
        ge=1,
        le=1000,
        description="Maximum number of past policies in the self-play pool, which is also limited "
        "to 64 MiB. A full pool drops the policy that is easiest to beat.",
    )
    pool_steps: PositiveInt = Field(
        50_000,
        description="How often the current policy is added to the self-play pool, in env steps.",
    )
    pool_share: float = Field(
        0.3,
        gt=0,
        le=1,
        description="Fraction of self-play games that are played against a past policy from the "
        "pool. In the other games, the current policy plays both sides.",
    )

    @field_validator("teacher")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        return path and str(user_path(path).absolute())

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.batch_steps % self.snippet_length:
            raise ValueError(
                f"algo.batch_steps ({self.batch_steps}) must be a multiple of "
                f"algo.snippet_length ({self.snippet_length})"
            )
        if self.minibatch_steps > self.batch_steps:
            raise ValueError(
                f"algo.minibatch_steps ({self.minibatch_steps}) can't be more than "
                f"algo.batch_steps ({self.batch_steps})"
            )
        if self.memory != "none" and self.share_encoder is False:
            raise ValueError(
                "algo.share_encoder can't be false with algo.memory, because the critic uses the "
                "policy's recurrent layer. Leave algo.share_encoder unset"
            )
        return self

    def gamma_at(self, env_steps: int) -> float:
        """`auto` lengthens the horizon, 1 / (1 - gamma), as in Francois-Lavet et al. (2015).

        A long horizon from the start teaches a robot that can fall to stand still. A horizon that
        stays short teaches a swimmer to spend everything on one stroke.
        """
        if self.gamma != "auto":
            return self.gamma
        return 1 - 1 / float(np.interp(env_steps, _AUTO_STEPS, _AUTO_HORIZONS))

    def entropy_weight_for(self, action: Space) -> float:
        """`auto` keeps a Gaussian from narrowing before it has found a gait.

        The more elements, the weaker is the gradient that holds each one's noise down. Choices get
        no bonus, which would keep a policy fidgeting where it only has to rest.
        """
        if self.entropy_weight != "auto":
            return self.entropy_weight
        return 0.03 / max(3, action.elements) if action.kind == "box" else 0.0

    def may_self_play(self, spec: EnvSpec) -> bool:
        if self.self_play is None:
            return spec.takes_turns and len(spec.agents) == 2
        return self.self_play

    def for_game(self, spec: EnvSpec) -> Self:
        """With the entropy that self-play needs, if that setting is `auto`."""
        if self.may_self_play(spec) and spec.action.choices and self.entropy_weight == "auto":
            return self.model_copy(update={"entropy_weight": _ENTROPY_IN_GAMES})
        return self

    def for_population(self, spec: EnvSpec | None) -> Self:
        numbers = {"gamma": self.gamma_at(0), "entropy_weight": self._usual_entropy(spec)}
        left_open = {key: number for key, number in numbers.items() if getattr(self, key) == "auto"}
        return self.model_copy(update=left_open)

    def draw_usual_values(self, spec: EnvSpec | None, random: Random) -> dict[str, float]:
        """The entropy is among them because less of it pays at once, so selection wears it down."""

        def draw(low: float, high: float) -> float:
            return low * (high / low) ** random.random()

        return {
            "lr": draw(5e-4, 3e-3),
            "gamma": 1 - draw(0.003, 0.015),
            "gae_lambda": 1 - draw(0.03, 0.15),
            "entropy_weight": self._usual_entropy(spec),
        }

    def _usual_entropy(self, spec: EnvSpec | None) -> float:
        """What `auto` gives, but never 0, which no mutation could change."""
        if spec is None:
            return _ENTROPY_TO_MUTATE
        auto = self.model_copy(update={"entropy_weight": "auto"}).for_game(spec)
        return auto.entropy_weight_for((spec.agents or [spec.action])[0]) or _ENTROPY_TO_MUTATE

    def shares_features(self, spec: EnvSpec) -> bool:
        """Whether the critic takes the output of the policy's encoder and memory."""
        if self.memory != "none":
            return True
        seen = spec.observations["policy"]
        if self.share_encoder is False or not self.encodes(seen):
            return False
        return bool(self.share_encoder) or self.model == "cnn" or has_image(seen)

    def orders(self) -> learner_pb2.Orders:
        orders = super().orders()
        if self.memory != "none":
            orders.columns.append(state_column(STATE_VECTORS[self.memory] * self.memory_size))
        return orders

    def misfit(self, spec: EnvSpec) -> str:
        if self.self_play and len(spec.agents) != 2:
            return f"algo.self_play needs two agents, and the env has {len(spec.agents) or 1}"
        if self.snippet_length < spec.shortest_snippet:
            return (
                f"{len(spec.agents)} agents take turns, so algo.snippet_length must be at least "
                f"{spec.shortest_snippet}, and it is {self.snippet_length}"
            )
        if spec.agents and self.teacher:
            return f"algo.teacher is for one agent, and the env has {len(spec.agents)}"
        if spec.agents and self.central_critic and has_image(spec.observations["policy"]):
            return "algo.central_critic can't take images. Set algo.central_critic=false"
        return ""

    def architecture(self) -> dict[str, object]:
        of_agents = self.model_dump(
            include={"share_policy", "central_critic"}, exclude_defaults=True
        )
        return super().architecture() | of_agents

    def acts_with_saved_policy(self) -> bool:
        return True

    def takes_a_curriculum(self) -> bool:
        return True

    def has_zero_return(self, state: Tensors) -> bool:
        return bool(state.get("pool.has_winners") and state["pool.is_zero_sum"])

    def snippets_per_update(self) -> int:
        return self.batch_steps // self.snippet_length

    def sized_for(self, envs: int, fixed: Container[str]) -> dict[str, int]:
        """Shortens snippets before it grows the batch, since larger batches mean fewer updates."""
        snippets, length = least_batch(envs, self.max_lag), self.snippet_length
        while snippets * length > self.batch_steps and "snippet_length" not in fixed:
            if length % 2 or length // 2 < _SHORTEST_SNIPPET:
                break
            length //= 2
        steps = min(snippets, _MAX_BATCH_STEPS // length) * length
        if "batch_steps" in fixed or steps < self.batch_steps:
            steps = self.batch_steps
        return {"snippet_length": length, "batch_steps": steps}

    def tables(self) -> list[Table]:
        # Room for one batch lets actors work through an update. More would only add lag.
        size = self.snippets_per_update()
        return [Table.queue(QUEUE, size), Table.queue(REAL, size, local=True)]
