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
from onstage_learner.models.settings import Activation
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
    """Lengths and the discount are in env steps. A game step is `env.action_repeat` ticks."""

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

    name: str = Field("snippet-ppo", description="The name of the algorithm.")
    activation: Activation = AlgorithmSettings.with_default("activation", "relu")
    snippet_length: int = Field(
        32,
        ge=2,
        le=10_000,
        description="Env steps in a window. An attempt's last window is padded. A window that a "
        "time limit cuts short is dropped.",
    )

    look_ahead: int = Field(
        36,
        ge=0,
        le=10_000,
        description="A step's return depends on whether the agent survives this many more steps. "
        "With 0, it depends on whether the agent survives the step's window.",
    )
    gamma: Share = Field(
        0.965,
        description="Discount factor for each env step.",
        json_schema_extra=elsewhere("discount"),
    )
    survival_reward: NonNegativeFloat = Field(
        1.0,
        description="Reward for surviving the next `look_ahead` steps, or the window if "
        "`look_ahead` is 0. It can't be changed if you or a preset set `td_lambda`.",
    )
    death_penalty: NonNegativeFloat = Field(
        1.0, description="Penalty for a death. It is discounted back to the steps before the death."
    )
    finish_bonus: NonNegativeFloat = Field(
        0.0,
        description="Extra reward for finishing the level, discounted back to earlier steps. It "
        "can't be combined with `td_lambda`.",
    )
    progress_reward: NonNegativeFloat = Field(
        0.0,
        description="Extra reward for progress within a window. Crossing a whole level earns this "
        "value in total.",
    )
    bootstrap: bool = Field(
        False,
        description="Add the critic's value at the end of a survived window to the window's "
        "returns. It needs `look_ahead=0`. It is an alternative to `td_lambda`, so set only one.",
    )

    td_lambda: Share | None = Field(
        None,
        description="Lambda of TD(lambda) returns, which bootstrap from the critic and have no "
        "reward for survival. `null` computes returns from survival and death, as `look_ahead` "
        "describes.",
    )

    buffer_windows: Windows = Field(
        256,
        description="Number of recent windows that replay holds for PPO. The oldest window is "
        "dropped first.",
    )
    max_age: NonNegativeInt = Field(
        256, description="Windows that began more than this many updates ago are dropped."
    )
    new_windows: Windows = Field(
        128,
        description="Number of new windows that must arrive before each update. Actors wait while "
        "this many are still unused.",
    )
    batch_windows: Windows = Field(
        128,
        description="Number of windows in each update's batch.",
        json_schema_extra=elsewhere("batch_size"),
    )
    death_floor: Share = Field(
        0.3,
        description="Minimum share of a batch's windows that end in a death, if replay has enough "
        "of them. 0 keeps the share that deaths have in replay.",
    )

    minibatch_steps: PositiveInt = Field(512, description="Env steps in each gradient step.")
    epochs: PositiveInt = Field(2, description="Number of passes over each batch.")
    value_epochs: NonNegativeInt = Field(
        0, description="Number of extra passes over each batch that train only the critic."
    )
    warm_up_updates: NonNegativeInt = Field(
        3,
        description="Number of updates that train only the critic, at the start of a run or after "
        "behaviour cloning.",
    )
    clip: PositiveFloat = Field(
        0.2,
        description="PPO's clip range. An action's probability ratio is clipped to 1 plus or "
        "minus this value.",
    )
    clip_around: Literal["start", "actor"] = Field(
        "start",
        description="The policy that PPO's ratio compares with. `start` is the policy at the "
        "start of the update, and `actor` is the policy that collected the data.",
    )
    entropy_weight: NonNegativeFloat = Field(0.02, description="Weight of the entropy bonus.")
    logit_decay: NonNegativeFloat = Field(
        0.0,
        description="Weight of a penalty on the policy's squared logits. Imitation can make "
        "logits so large that the entropy bonus has no gradient, and the penalty shrinks them.",
    )
    idle_weight: NonNegativeFloat = Field(
        0.0,
        description="Weight of a bonus for the probability of action 0, such as not pressing. "
        "Without the bonus, entropy makes the policy jump wherever jumping is safe.",
    )
    idle_logit: float = Field(
        0.0,
        ge=0,
        le=20,
        description="Initial logit of action 0, for discrete actions. A higher value makes a new "
        "policy choose action 0 more often.",
    )
    value_weight: PositiveFloat = Field(
        0.5,
        description="Weight of the critic's loss. The critic has its own Adam optimizer, so the "
        "weight mainly decides when `max_grad_norm` clips its gradient.",
    )
    normalize_advantages: bool = Field(
        True, description="Divide advantages by a running estimate of their spread."
    )
    momentum: float = Field(0.8, ge=0, lt=1, description="Adam's beta1.")
    max_grad_norm: PositiveFloat = Field(
        0.5, description="A gradient with a larger norm is scaled down to this norm."
    )

    frontier_share: float = Field(
        0.8,
        ge=0,
        lt=1,
        description="Actors take deterministic actions up to a point in the level, the frontier, "
        "and sample beyond it. The frontier is at this share of the furthest recent progress. "
        "With 0, they sample from the start.",
    )
    frontier_after: NonNegativeInt = Field(
        5, description="Number of updates before the frontier is first used."
    )
    frontier_memory: Windows = Field(
        20,
        description="Number of recent updates whose furthest progress sets the frontier. A "
        "resumed run keeps its frontier, unless the env has changed.",
    )
    adaptive_frontier: bool = Field(
        True,
        description="When the median attempt dies before the frontier, set the frontier from the "
        "median progress. Otherwise one lucky attempt can stop all exploration.",
    )
    frontier_setback: Share = Field(
        0.0,
        description="Each attempt moves its frontier back by a random distance with this mean, as "
        "a share of the level. It helps when the fatal mistake comes seconds before the death.",
    )
    setback_steps: NonNegativeFloat = Field(
        0.0,
        description="If above 0, each attempt's frontier is on average this many steps before the "
        "end of the route (see `route_steps`). The other frontier settings then apply only until "
        "there is a route.",
    )
    sticky_actions: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Probability that an actor repeats its last action instead of sampling. PPO's "
        "policy loss leaves such steps out.",
    )
    random_actions: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Each attempt takes random actions at its own rate, between 1/50 of this "
        "probability and all of it. It applies only while there is a route (see `route_steps`) "
        "that does not clear the level.",
    )
    random_hold: int = Field(
        1,
        ge=1,
        le=10_000,
        description="Maximum number of steps for which a random action is repeated, as in Dabney "
        "et al. (2021).",
    )

    imitation_weight: NonNegativeFloat = Field(
        0.1,
        description="Weight of the self-imitation loss, which imitates steps whose return beats "
        "the critic's value. 0 turns self-imitation off.",
    )
    imitation_epochs: PositiveInt = Field(
        1,
        description="Number of gradient steps (not passes over a table) for self-imitation in "
        "each update.",
    )
    imitation_windows: Windows = Field(
        8, description="Number of windows that each update draws for self-imitation."
    )
    best_windows: Windows = Field(
        256,
        description="Capacity of the self-imitation table `best`, in windows. The table keeps the "
        "attempts that got furthest, and is saved in checkpoints.",
    )
    best_strata: int = Field(
        8,
        ge=1,
        le=256,
        description="Number of equal stretches of the level that share the capacity of the table "
        "`best`, so that one stretch can't fill it.",
    )
    best_per_attempt: Windows = Field(
        16, description="Maximum number of windows that one attempt may add to the table `best`."
    )
    recent_share: Share = Field(
        0.25,
        description="Share of self-imitation's windows that come from recent attempts that beat "
        "the median. The rest come from the table `best`.",
    )

    route_steps: NonNegativeInt = Field(
        8,
        description="Gradient steps (not env steps) in each update that imitate the route, which "
        "is the furthest attempt so far. Only a deterministic env has a route. 0 turns it off.",
    )
    route_windows: Windows = Field(
        32, description="Number of the route's windows that each update draws to imitate."
    )
    settled_lr_share: Share = Field(
        0.1,
        description="Once the route clears the level, PPO trains the policy at this share of the "
        "learning rate.",
    )

    leave_route: bool = Field(
        False,
        description="Once a trial has cleared the level, stop imitating the route and give PPO "
        "its full learning rate.",
    )

    demos: tuple[str, ...] = Field(
        (),
        description="Recordings for behaviour cloning at the start of the run: `.npz` files, or "
        "folders of them.",
    )
    dagger: bool = Field(
        False,
        description="Use DAgger during behaviour cloning: the game's solver labels the states "
        "that the policy reaches. Only the simulated game supports it.",
    )
    demo_windows: Windows = Field(
        8192, description="Capacity of the table of demonstrations, in windows."
    )
    clone_updates: PositiveInt = Field(
        200, description="Number of behaviour cloning updates, if `demos` or `dagger` is set."
    )
    clone_lr: PositiveFloat = Field(1e-3, description="Learning rate during behaviour cloning.")
    kl_weight: tuple[NonNegativeFloat, NonNegativeFloat] = Field(
        (0.3, 0.05),
        description="Initial and final weight of the KL penalty that keeps the policy near the "
        "result of behaviour cloning.",
    )
    kl_steps: PositiveInt = Field(
        200_000,
        description="Env steps over which `kl_weight` goes from its initial to its final value, "
        "counted from the end of behaviour cloning.",
    )

    averaged_updates: PositiveInt = Field(
        50,
        description="Without a route, the saved policy is a running mean of the weights over "
        "about this many updates. Averaging keeps deterministic actions from flipping between "
        "updates.",
    )
    trials: bool = Field(
        True,
        description="Whether actors sometimes play a trial, an attempt with deterministic "
        "actions. In a deterministic env, the saved policy is then the newest one whose trial "
        "cleared the level. With `false`, a worse policy can replace it.",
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
                "algo.td_lambda=null, because TD returns have no reward for surviving or finishing"
            )
        if self.bootstrap and self.look_ahead:
            raise ValueError(
                "algo.bootstrap needs algo.look_ahead=0, because look-ahead returns do not stop "
                "at the end of a window"
            )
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
