"""The half of an algorithm that needs no torch.

Importing torch takes seconds. With this half alone a wrong setting is refused at once, and Reverb
and the actors start while torch loads.
"""

import pkgutil
from abc import abstractmethod
from collections.abc import Container
from random import Random
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from onstage_learner.algorithms.policy_selector import PolicySelector
from onstage_learner.algorithms.registry import ALGORITHMS
from onstage_learner.models.settings import ModelSettings
from onstage_protos.data.snippets import REAL
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.settings import elsewhere
from onstage_protos.runtime.user_code import from_any_folder
from onstage_protos.v1 import learner_pb2
from onstage_replay.tables import Table

if TYPE_CHECKING:
    import torch

    from onstage_learner.algorithms.algorithm import Algorithm

RealShare = Annotated[
    float,
    Field(
        gt=0,
        lt=1,
        description="Fraction of each batch that comes from real devices. It applies only when "
        "devices and simulators send data to the same run.",
    ),
]


class AlgorithmSettings(ModelSettings):
    """Base class for an algorithm's settings, which are the `algo.*` keys of a run.

    Subclass it, add your settings as pydantic fields, and define `tables`, `snippets_per_update`
    and `build`. Then name the subclass with `algo.name=file.py:Class`. For an on-policy algorithm,
    `OnPolicySettings` defines the first two methods for you.

    The class also has the model's settings, such as `model`, `hidden` and `activation`. The public
    interface is the settings, those three methods, `lr_at`, `MASKS` and `MUTABLE`. The other
    members are internal, and may change.

    Attributes:
        name: The value of `algo.name`.
        lr: The learning rate at the start of the run.
        lr_decay_steps: The env steps after which `lr_at` has halved, or None for a constant rate.
        snippet_length: The number of consecutive steps of one env in a snippet.
    """

    MULTI_AGENT: ClassVar[bool] = False
    MASKS: ClassVar[bool] = False
    """Whether the algorithm supports action masks. If not, it is built as if the env had none.

    If true and `spec.masked`, pass the steps' `obs.action_mask` to `PolicyNetwork.log_prob`.
    """
    MEMORY: ClassVar[bool] = False
    """Whether it can train a recurrent policy."""
    MUTABLE: ClassVar[tuple[str, ...]] = ("lr", "lr_decay_steps")
    """The names of the settings that a population may change.

    Each must be a number that affects no table, no snippet layout and no weight's shape.
    """
    MUTATION: ClassVar[dict[str, str]] = {"lr": "mutate_float"}
    PBT_INTERVAL: ClassVar[int] = 25_000
    OBJECTIVE: ClassVar[str] = "episode_return"
    """MUTATION, PBT_INTERVAL and OBJECTIVE are the defaults for the `pbt` section."""
    PBT_PATIENCE: ClassVar[int | None] = None
    """Intervals after which the last of a close population tries usual values. None: never."""

    name: str = Field(
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`."
    )
    lr: PositiveFloat = Field(
        1e-3,
        description="Learning rate at the start of the run. "
        "`lr_decay_steps` sets how fast it falls.",
        json_schema_extra=elsewhere("learning_rate"),
    )
    lr_decay_steps: PositiveInt | None = Field(
        1_000_000,
        description="The learning rate is `lr / (1 + env_steps / lr_decay_steps)`, so it is half "
        "of `lr` after this many env steps. `null` keeps the rate constant.",
    )
    snippet_length: int = Field(
        64,
        ge=2,
        le=10_000,
        description="Length of a snippet: the number of consecutive steps of one env that an "
        "actor sends as one piece.",
        json_schema_extra=elsewhere("n_steps", "horizon_length", "rollout"),
    )

    @field_validator("name")
    @classmethod
    def _holds_from_any_folder(cls, given: str) -> str | None:
        return from_any_folder(given)

    @model_validator(mode="after")
    def _can_remember(self) -> Self:
        if self.memory != "none" and not self.MEMORY:
            raise ValueError(f"{self.name} can't train a policy with memory. Use algo.name=ppo")
        return self

    def lr_at(self, env_steps: int) -> float:
        """Returns the decayed learning rate, `lr / (1 + env_steps / lr_decay_steps)`.

        Args:
            env_steps: The number of env steps in the run so far.
        """
        return self.lr / (1 + env_steps / self.lr_decay_steps) if self.lr_decay_steps else self.lr

    def architecture(self) -> dict[str, object]:
        return {"name": self.name.rpartition(":")[2], **super().architecture()}

    def orders(self) -> learner_pb2.Orders:
        """How actors are to make snippets. By default they write them to the first table.

        An algorithm that reads that table as a queue is on-policy.
        """
        tables = self.tables()
        return learner_pb2.Orders(
            snippet_length=self.snippet_length,
            table=tables[0].name,
            device_table=REAL if any(table.name == REAL for table in tables) else "",
            on_policy=tables[0].max_times_sampled == 1,
        )

    def new_snippets(self) -> int:
        """How many new snippets each update waits for. In lockstep, actors make that many."""
        return self.snippets_per_update()

    def policy_selector(self) -> PolicySelector:
        """Builds the object that reads actors' reports and chooses the policy to save."""
        return PolicySelector()

    def for_population(self, spec: EnvSpec | None) -> Self:
        """With a number for each setting that is left to the algorithm, for mutations to change.

        Args:
            spec: None until an actor has reported it.
        """
        return self

    def unused_with(self, spec: EnvSpec) -> tuple[str, ...]:
        """The `MUTABLE` settings that have no effect on such an env."""
        return ()

    def draw_usual_values(self, spec: EnvSpec | None, random: Random) -> dict[str, float]:
        """Settings that suit many tasks, for a population's member to try in place of its own."""
        return {"lr": type(self).model_fields["lr"].default}

    def sized_for(self, envs: int, fixed: Container[str]) -> dict[str, int]:
        """New values for settings not in `fixed`, so that no data of `envs` envs is wasted."""
        return {}

    def misfit(self, spec: EnvSpec) -> str:
        """Why the algorithm can't train on such an env, or an empty string."""
        if spec.agents and not self.MULTI_AGENT:
            return f"{self.name} is for one agent, and the env has {len(spec.agents)}"
        if spec.takes_turns:
            return f"{self.name} needs agents that act at the same time, but these take turns"
        if spec.agents and spec.masked and not self.MASKS:
            return (
                f"{self.name} can't honour the agents' action masks. Set env.action_mask=false "
                "to ignore them"
            )
        if self.MULTI_AGENT and not spec.agents:
            return f"{self.name} is for several agents, and the env has one"
        return ""

    def outpaces_actors(self) -> bool:
        """Whether updates cost so much more than acting that the learner should have the cores."""
        return False

    def acts_with_saved_policy(self) -> bool:
        """Whether actors need nothing but the policy that is saved. If so, after a resume they act
        while torch is still loading."""
        return False

    def takes_a_curriculum(self) -> bool:
        return False

    def has_zero_return(self, state: Tensors) -> bool:
        """Whether the algorithm's `state` shows a zero-sum game, whose return says nothing."""
        return False

    def needs_teacher(self) -> bool:
        return False

    def demonstrations(self) -> tuple[str, ...]:
        """The recordings to load into the table `demos`."""
        return ()

    @abstractmethod
    def tables(self) -> list[Table]:
        """Returns the replay tables that the algorithm needs. Actors write to the first table."""

    @abstractmethod
    def snippets_per_update(self) -> int:
        """Returns the number of snippets that each update trains on."""

    def build(
        self, spec: EnvSpec, generator: "torch.Generator", device: "torch.device"
    ) -> "Algorithm":
        """Builds the algorithm. Your subclass must define this method.

        Args:
            spec: The env's spaces. `spec.observations[group].size` is the flat size of the group
                `"policy"` or `"critic"`. `spec.action.elements` is the size of an action, and
                `spec.masked` says whether the env has action masks.
            generator: A random generator that is seeded from the run's seed.
            device: The torch device to train on.

        Returns:
            An instance of your `Algorithm` subclass.
        """
        algorithm = pkgutil.resolve_name(ALGORITHMS[self.name].algorithm)
        return algorithm(self, spec, generator, device)
