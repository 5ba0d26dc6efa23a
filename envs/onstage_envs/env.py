"""The env contract: a batch of envs, the result of a step, and the `env` settings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt

from onstage_envs.realtime.contract import Devices, Reading
from onstage_protos.data.levels import Levels, Visit
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import Settings, elsewhere

ON_JAX = ("mjx", "warp")
"""The back ends that run in JAX."""

# Keys of `Step.metrics`.
TASK_RETURN = "task_return"
GOES_ON = "goes_on"
VISIT = "visit"


class Step(NamedTuple):
    """One step of every env. Each array has a leading env axis, and the caller may keep it."""

    obs: Observations
    """The next observation. At the end of an episode it is the final one, not a reset's."""
    reward: Array
    """[envs], or with several agents [envs, agents]."""
    terminated: Array
    """The episode reached a terminal state."""
    truncated: Array
    """The episode was cut short, for example by a time limit."""
    valid: Array
    """False on the step after an episode's end, which ignores its action and only resets."""
    diverged: Array
    """The env gave NaN or infinity, or its physics blew up.

    Such a step is terminal, has reward 0, and repeats the previous observation.
    """
    metrics: dict[str, Array]
    """The task's own metrics, such as `success`, read at the end of an episode. NaN means none.

    Five keys have a special meaning:
        progress: from 0 to 1, and read at every step.
        practice: the episode was only part of a full one. It is trained on, but not scored.
        task_return: scored in place of the sum of the rewards, if a wrapper has scaled them.
        goes_on: the episode ends only for learning, as when an Atari game loses a life.
        visit: after `follow_levels`, the number of the episode's `Visit`.
    """


class Evaluation(NamedTuple):
    """An env's defaults for `onstage eval`."""

    episodes: int = 10
    envs: int | None = None
    """The most envs to step at once. None for as many as an actor steps."""
    picture: str | None = None
    """The default file name of the picture that `EnvSettings.report` draws.

    Empty if the picture is drawn only on request, and None if the env has no picture.
    """


class Env(ABC):
    """`count` copies of an environment, stepped together and reset automatically."""

    spec: EnvSpec
    count: int
    backend = "cpu"
    episode_length: int | None = None
    """The time limit in steps, if there is one."""
    repeatable = False
    """Whether the same actions always give the same episode."""
    steps_per_second = 30.0
    """How fast a video should play."""
    is_vector = False
    """Whether it is a user's vector env, which has its own `count`."""
    pauses_to_reset = False
    """Whether it can't reset some envs while it steps the others. The step after any episode's end
    is then a pause: it is valid for no env, and those that go on keep their observations."""

    @property
    def is_paused(self) -> bool:
        """Whether the next step is such a pause."""
        return False

    @property
    def mask_origin(self) -> str | None:
        """Where a masked env's masks come from, for people. None until one has come."""
        return "the observation's 'action_mask'"

    @abstractmethod
    def reset(self, seed: int) -> Observations:
        """Resets every env, and gives each its own random stream."""

    @abstractmethod
    def step(self, action: Array) -> Step:
        """Takes [count, *shape] actions of the env's own space."""

    def stagger(self) -> None:  # noqa: B027
        """Call it just after `reset`. Lets the envs begin one after another, if they can.

        Under one time limit they would keep in step, and each batch would hold one phase of the
        episode. An env that waits keeps its first observation, and its steps are not valid.
        """

    @property
    def level_slots(self) -> int:
        """How many levels are played at a time, if the spec has a level space."""
        return self.count

    def set_levels(self, levels: Levels) -> None:
        """From the next reset on, env i plays level i modulo the number of levels."""
        raise NotImplementedError

    def follow_levels(self, next_level: Callable[[int], Visit]) -> bool:
        """From now on, env i begins each episode on `next_level(i)`.

        Returns False, and does nothing, if the envs can only change their levels all together.
        """
        return False

    def watch(self, address: str) -> set[str]:
        """Adds to `Step.metrics` the value at a dotted address in the env's `info`.

        Returns a set, which keeps being filled with the other addresses that the env reports.
        """
        return set()

    def own_method(self, name: str) -> Callable[..., Any] | None:
        """A method of the first copy of a user's env, such as a goal env's `compute_reward`."""
        return None

    def furthest_attempt(self) -> tuple[float, Array] | None:
        """The best attempt so far: its progress, and the actions that replay it from the start.

        The actions are [steps, elements]. Only a `repeatable` env has such an attempt.
        """
        return None

    def teach(self) -> Array:
        """The expert's next actions, as [count, elements], with -1 where it has no advice."""
        raise InputError("algo.dagger needs an env with a teacher, and this env has none")

    @abstractmethod
    def render(self) -> Array:
        """The first env, as a [height, width, 3] uint8 picture."""

    def on_progress(self, callback: Callable[[], None]) -> None:  # noqa: B027
        """Sets a callback that `close` calls before each slow stage, as a sign of life."""

    @abstractmethod
    def close(self) -> None: ...


class JaxEnv(Env):
    """An env that is also a pair of pure functions, so that a policy can be jitted with it."""

    @abstractmethod
    def initial(self, seed: int) -> tuple[Any, Observations]:
        """The state and observations after a reset. Only `advance` can be jitted."""

    @abstractmethod
    def advance(self, state: Any, action: Array, key: Array) -> tuple[Any, Step]: ...

    def grow_to_fit(self, state: Any) -> bool:
        """Enlarges any buffer that overflowed on the way to `state`, and returns whether any did.

        If so, the steps that led to `state` are wrong: trace `advance` again, and repeat them.
        """
        return False


class EnvSettings(Settings):
    """The `env` section. Each kind of env has a subclass, which adds its own keys and builds it."""

    LOCAL: ClassVar[set[str]] = {"backend"}
    """Keys in which the actors of one run may differ."""
    MUTABLE: ClassVar[tuple[str, ...]] = ()
    """Keys whose numbers a population may change. They must leave the spec as it is."""
    FAMILY: ClassVar[str] = ""
    """When `env.id` changes to another env of the same family, the other settings are kept."""

    id: str = Field(
        description="The env to train on: a built-in task, a Gymnasium id, a JAX suite's id, "
        "`module:factory` or `file.py:factory`."
    )
    backend: Literal["auto", "cpu", "mjx", "warp"] = Field(
        "auto",
        description="Physics engine of an Onstage MuJoCo task or a Playground env: `cpu`, `mjx` "
        "or `warp`. A task's `auto` is `cpu`, but with a GPU and at least 1,024 envs per actor it "
        "is `warp` if installed, or else `mjx`. Gymnasium envs run only on `cpu`.",
    )
    episode_length: PositiveInt | None = Field(
        None,
        description="Time limit of an episode, in steps. It replaces a task's limit or "
        "Gymnasium's `TimeLimit`, but can't exceed a limit in the env's own code. `null` keeps "
        "the env's limit.",
        json_schema_extra=elsewhere("max_episode_steps", "time_limit"),
    )

    @classmethod
    def unbundle(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Expands any bundle in `values` into the settings that it stands for."""
        return dict(values)

    @classmethod
    def as_in_format_1(cls) -> dict[str, Any]:
        """The settings that a run of that format lacks, where their defaults would change it."""
        return {}

    def check(self) -> None:
        """Raises InputError if the env can't be found here. Quick: it builds nothing."""

    def choose_backend(self, count: int) -> str:
        """The back end that `count` envs would use on this machine, with `auto` resolved."""
        return "cpu" if self.backend == "auto" else self.backend

    def gpu_backend(self) -> str | None:
        """The back end that moves the env's physics to a GPU, if there is one."""
        return None

    @abstractmethod
    def build(self, count: int, threads: int = 1, render: bool = False) -> Env: ...

    @property
    def real_time(self) -> bool:
        """Whether the env runs at its own pace. If so, call `connect` in place of `build`."""
        return False

    def connect(self, count: int, seed: int) -> Devices:
        raise NotImplementedError

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        """A copy with training-only options off. `given` are the keys that the user just set."""
        return self

    def for_agents(self, several: bool) -> Self:
        """A copy for an algorithm or a policy that is for one agent, or for several."""
        return self

    def for_a_match(self) -> Self:
        """A copy of the settings for evaluation, in which no agent is played by the env itself."""
        if self.real_time:
            raise InputError("--against needs two agents, and a real-time env has only one")
        return self

    def evaluation(self) -> Evaluation:
        return Evaluation()

    def report(
        self, episodes: Sequence[Mapping[str, float]], picture: Path | None
    ) -> dict[str, Any]:
        """Computes entries of an evaluation's result from the metrics of its episodes.

        An entry whose value is None is removed from the result.
        """
        return {}

    def read_demonstrations(self, files: Sequence[Path]) -> tuple[EnvSpec, Iterator[list[Reading]]]:
        """Returns the env's spec, and the recorded trajectories that are worth imitating."""
        raise InputError(f"algo.demos can't be used: the env '{self.id}' has no recordings")
