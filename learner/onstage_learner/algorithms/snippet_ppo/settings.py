"""Snippet-PPO's settings, tables and orders."""

import math
from collections.abc import Container
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from onstage_learner.algorithms.policy_selector import PolicySelector
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.algorithms.snippet_ppo.trials import TrialRecord
from onstage_protos.data.attempts import (
    ALIVE,
    BEST,
    DEATH,
    EXTENSION,
    MAX_ROUTE_WINDOWS,
    RECENT,
    ROUTE,
    attempt_columns,
)
from onstage_protos.data.snippets import DEMOS
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere
from onstage_protos.v1.learner_pb2 import AlgorithmOrders, Orders
from onstage_protos.v1.snippet_ppo_pb2 import AttemptOrders
from onstage_replay.tables import Table

Windows = Annotated[int, Field(gt=0, le=1_000_000)]


class SnippetPPOSettings(AlgorithmSettings):
    """Lengths and the discount count steps, each of which is `env.action_repeat` ticks."""

    MASKS = True
    MUTABLE = (
        *AlgorithmSettings.MUTABLE,
        *("gamma", "death_penalty", "clip", "entropy_weight", "imitation_weight", "epochs"),
    )
    MUTATION: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("lr", "entropy_weight", "imitation_weight"), "mutate_float"),
        "gamma": "mutate_discount",
    }
    OBJECTIVE = "progress"

    name: str = Field("snippet-ppo", description="The algorithm.")
    activation: Literal["tanh", "relu", "elu"] = Field("relu", description="Between layers.")
    snippet_length: int = Field(32, ge=2, le=10_000, description="Steps in a window.")

    look_ahead: int = Field(
        36,
        ge=0,
        le=10_000,
        description="How far ahead each step is graded. 0 grades it on its window's outcome.",
    )
    gamma: Share = Field(0.965, description="Discount.", json_schema_extra=elsewhere("discount"))
    survival_reward: NonNegativeFloat = Field(1.0, description="The grade for surviving.")
    death_penalty: NonNegativeFloat = Field(1.0, description="The penalty for a death, discounted.")
    finish_bonus: NonNegativeFloat = Field(0.0, description="Added, discounted, for a finish.")
    progress_reward: NonNegativeFloat = Field(
        0.0, description="Added for progress within the window, at this much for a whole level."
    )
    bootstrap: bool = Field(
        False, description="Add the value at a survived window's end. Needs look_ahead 0."
    )

    td_lambda: Share | None = Field(
        None,
        description="Grade each step with a TD(lambda) return, which bootstraps from the critic. "
        "null: the grades above.",
    )

    buffer_windows: Windows = Field(256, description="What `alive` and `death` hold together.")
    max_age: NonNegativeInt = Field(
        256, description="Windows begun more than this many updates ago are dropped."
    )
    new_windows: Windows = Field(128, description="Windows that must arrive for each update.")
    batch_windows: Windows = Field(
        128, description="Windows drawn for each update.", json_schema_extra=elsewhere("batch_size")
    )
    death_floor: Share = Field(
        0.3, description="The least share of deaths in a batch, where there are that many."
    )

    minibatch_steps: PositiveInt = Field(512, description="Steps in each gradient step.")
    epochs: PositiveInt = Field(2, description="Passes over each batch.")
    value_epochs: NonNegativeInt = Field(0, description="Further passes, for the value alone.")
    warm_up_updates: NonNegativeInt = Field(3, description="The first updates fit only the value.")
    clip: PositiveFloat = Field(
        0.2, description="How far an update may move an action's probability, as a ratio less one."
    )
    clip_around: Literal["start", "actor"] = Field(
        "start", description="The policy at the update's start, or the one that acted."
    )
    entropy_weight: NonNegativeFloat = Field(0.02, description="Bonus for the policy's entropy.")
    logit_decay: NonNegativeFloat = Field(
        0.0, description="Penalty on the squared outputs, so that no choice ever becomes certain."
    )
    idle_weight: NonNegativeFloat = Field(
        0.0, description="Bonus for the chance of action 0, so that it acts only for a reason."
    )
    idle_logit: float = Field(
        0.0, ge=0, le=20, description="How much a new policy favours action 0, among choices."
    )
    value_weight: PositiveFloat = Field(
        0.5, description="Weight of the critic's loss, before clipping."
    )
    normalize_advantages: bool = Field(
        True, description="Divide advantages by their recent spread."
    )
    momentum: float = Field(0.8, ge=0, lt=1, description="Adam's beta1.")
    max_grad_norm: PositiveFloat = Field(0.5, description="Longer gradients are scaled to this.")

    frontier_share: float = Field(
        0.8,
        ge=0,
        lt=1,
        description="Actors are greedy up to this share of the furthest progress. 0: never.",
    )
    frontier_after: NonNegativeInt = Field(5, description="Updates before there is a frontier.")
    frontier_memory: Windows = Field(20, description="Updates over which the furthest is taken.")
    adaptive_frontier: bool = Field(
        True, description="Draw the frontier back when the median attempt falls short of it."
    )
    frontier_setback: Share = Field(
        0.0, description="Each attempt's own frontier lies further back, by this much on average."
    )
    setback_steps: NonNegativeFloat = Field(
        0.0,
        description="If above 0, each attempt's frontier lies this many steps behind the route's "
        "end on average, whatever the level's length. With a route, it replaces the five above.",
    )
    sticky_actions: float = Field(
        0.0, ge=0, lt=1, description="The chance of keeping the last action in place of a sample."
    )
    random_actions: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The chance of a random action, while there is a route that does not clear. "
        "Each attempt draws its own, down to a fiftieth of this.",
    )
    random_hold: int = Field(
        1, ge=1, le=10_000, description="The most steps that a random action is kept for."
    )

    imitation_weight: NonNegativeFloat = Field(
        0.1, description="Weight of self-imitation. 0: none."
    )
    imitation_epochs: PositiveInt = Field(
        1, description="Gradient steps of self-imitation in each update."
    )
    imitation_windows: Windows = Field(8, description="Windows drawn for self-imitation.")
    best_windows: Windows = Field(256, description="What `best` holds, furthest attempts first.")
    best_strata: int = Field(
        8, ge=1, le=256, description="Equal stretches of the level, among which `best` is shared."
    )
    best_per_attempt: Windows = Field(
        16, description="The most windows that one attempt may offer to `best`."
    )
    recent_share: Share = Field(
        0.25, description="Share of the imitated windows from recent attempts that beat the median."
    )

    route_steps: NonNegativeInt = Field(
        8,
        description="Gradient steps in each update that copy the furthest attempt outright, in an "
        "env where the same actions always give the same attempt. 0: none.",
    )
    route_windows: Windows = Field(32, description="Windows of the route drawn for each update.")
    settled_lr_share: Share = Field(
        0.1, description="Once the route clears, PPO moves the policy at this share of lr."
    )

    leave_route: bool = Field(
        False,
        description="Once a trial has cleared, stop copying the route, and give PPO its whole lr.",
    )

    demos: tuple[str, ...] = Field(
        (), description="Recordings to clone first: .npz files, or folders of them."
    )
    dagger: bool = Field(
        False, description="While cloning, add the env's teacher's answers to the policy's play."
    )
    demo_windows: Windows = Field(8192, description="What `demos` holds.")
    clone_updates: PositiveInt = Field(200, description="Updates spent cloning, if there are any.")
    clone_lr: PositiveFloat = Field(1e-3, description="The learning rate while cloning.")
    kl_weight: tuple[NonNegativeFloat, NonNegativeFloat] = Field(
        (0.3, 0.05),
        description="First and last weight of the KL divergence from the cloned policy.",
    )
    kl_steps: PositiveInt = Field(200_000, description="Env steps over which kl_weight falls.")

    averaged_updates: PositiveInt = Field(
        50,
        description="With no route, the run's policy is the mean of the weights over about this "
        "many updates. Its deterministic actions change far less.",
    )
    trials: bool = Field(
        True,
        description="Actors try policies with no sampling. Once one clears a level that is the "
        "same every time, the run's policy is the newest that has.",
    )

    @field_validator("demos", mode="before")
    @classmethod
    def _make_absolute(cls, paths: Any) -> Any:
        return [str(user_path(str(path)).absolute()) for path in as_list(paths)]

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        shapes_grades = self.bootstrap or self.finish_bonus or self.survival_reward != 1
        if shapes_grades and self.td_lambda is not None:
            raise ValueError(
                "algo.bootstrap, algo.finish_bonus and algo.survival_reward need "
                "algo.td_lambda=null: its returns count only deaths"
            )
        if self.bootstrap and self.look_ahead:
            raise ValueError("algo.bootstrap needs algo.look_ahead=0: a look-ahead has no edge")
        if self.best_strata > self.best_windows:
            raise ValueError(
                f"algo.best_strata ({self.best_strata}) can't be more than algo.best_windows "
                f"({self.best_windows})"
            )
        return self

    @property
    def clones(self) -> bool:
        return bool(self.demos) or self.dagger

    def architecture(self) -> dict[str, object]:
        return super().architecture() | {"normalize_observations": self.normalize_observations}

    def snippets_per_update(self) -> int:
        return self.batch_windows

    def new_snippets(self) -> int:
        return self.new_windows

    def sized_for(self, envs: int, fixed: Container[str]) -> dict[str, int]:
        """Each env ends a window in every rollout, and the buffer must hold them all."""
        names = ("buffer_windows", "new_windows", "batch_windows")
        if envs <= self.buffer_windows or any(name in fixed for name in names):
            return {}
        factor = math.ceil(2 * envs / self.buffer_windows)
        return {name: factor * getattr(self, name) for name in names}

    def tables(self) -> list[Table]:
        return [
            Table(ALIVE, self.buffer_windows, backlog=self.new_windows, expires=True),
            Table(DEATH, self.buffer_windows, backlog=self.new_windows, expires=True),
            Table.ranked(BEST, self.best_windows, self.best_strata),
            Table.ranked(ROUTE, MAX_ROUTE_WINDOWS, one_attempt=True),
            Table(RECENT, self.best_windows, fresh=False),
            Table(DEMOS, self.demo_windows, fresh=False),
        ]

    def orders(self) -> Orders:
        attempts = AttemptOrders(
            look_ahead=self.look_ahead,
            offers_per_attempt=self.best_per_attempt if self.imitation_weight else 0,
            route=self.route_steps > 0,
            trials=self.trials,
        )
        return Orders(
            snippet_length=self.snippet_length,
            algorithm=AlgorithmOrders(name=EXTENSION, data=attempts.SerializeToString()),
            variable_snippet_count=True,
            columns=attempt_columns(self.snippet_length),
        )

    def policy_selector(self) -> PolicySelector:
        return TrialRecord() if self.trials else super().policy_selector()

    def needs_teacher(self) -> bool:
        return self.dagger

    def demonstrations(self) -> tuple[str, ...]:
        return self.demos
