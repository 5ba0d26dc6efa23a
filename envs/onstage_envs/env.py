"""The env contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt

from onstage_envs.realtime.contract import Devices, Reading
from onstage_protos.data.levels import Levels
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import Settings, elsewhere

Observations = dict[str, Array]
"""Flat float32 observations by group, each [envs, size]."""

ON_JAX = ("mjx", "warp")

TASK_RETURN, GOES_ON = "task_return", "goes_on"
"""Two of a Step's `metrics`."""


class Step(NamedTuple):
    """One step of every env. Each array has a leading env axis, and is the caller's to keep."""

    obs: Observations
    """Where the step led: at an episode's end, its true last observation."""
    reward: Array
    """[envs], or with several agents [envs, agents]."""
    terminated: Array
    """The episode ended, and nothing follows."""
    truncated: Array
    """The episode was cut short, by a time limit for one."""
    valid: Array
    """False on the step after an episode's end, which ignores its action and only resets."""
    diverged: Array
    """It gave NaN or infinity, or physics blew up. It is terminal, pays 0 and repeats the obs."""
    metrics: dict[str, Array]
    """The task's own measures of an episode, such as `success`, read at its end. NaN for none.

    `progress`, from 0 to 1, is read at every step. An episode with `practice` did not begin at the
    start, so it is learned from but not scored. `task_return` is scored in place of the sum of
    the rewards, where a wrapper has scaled those. An end with `goes_on`, such as a lost life, ends
    the episode only for learning.
    """


class Evaluation(NamedTuple):
    """What `onstage eval` does unless it is told otherwise."""

    episodes: int = 10
    envs: int | None = None
    """At most. None for an actor's."""
    picture: str | None = None
    """The name for `report`'s: empty to draw it only when asked, and None if it has none."""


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

    @abstractmethod
    def reset(self, seed: int) -> Observations:
        """Starts every env afresh, each on a random stream of its own."""

    @abstractmethod
    def step(self, action: Array) -> Step:
        """Takes [count, *shape] actions of the env's own space."""

    @property
    def level_slots(self) -> int:
        """How many levels it plays at a time, if its spec has any."""
        return self.count

    def set_levels(self, levels: Levels) -> None:
        """From the next reset on, env i plays level i, going round if there are fewer levels."""
        raise NotImplementedError

    def watch(self, address: str) -> set[str]:
        """Has `metrics` give what the env reports at that dotted address, if they do not already.

        Returns a set that it keeps filling with addresses that it has.
        """
        return set()

    def furthest_attempt(self) -> tuple[float, Array] | None:
        """Its progress, and the [steps, elements] choices that make it from the start in one go.

        Only a `repeatable` env has one.
        """
        return None

    def teach(self) -> Array:
        """[count, elements]: an expert's choices for the next step, or -1 where it has none."""
        raise InputError("algo.dagger needs an env with a teacher, and this has none")

    @abstractmethod
    def render(self) -> Array:
        """The first env, as a [height, width, 3] uint8 picture."""

    def on_progress(self, callback: Callable[[], None]) -> None:  # noqa: B027
        """Has `close` call back before each of its parts, if it has parts that may be slow."""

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
        """Enlarges any buffer that overflowed on the way to `state`, and says whether one did.

        If so, those steps are wrong: trace `advance` again, and repeat them.
        """
        return False


class EnvSettings(Settings):
    """The `env` section. Each kind of env has a subclass, which adds its own keys and builds it."""

    LOCAL: ClassVar[set[str]] = {"backend"}
    """Keys in which the actors of one run may differ."""
    MUTABLE: ClassVar[tuple[str, ...]] = ()
    """Keys whose numbers a population may change. They must leave the spec as it is."""
    FAMILY: ClassVar[str] = ""
    """Envs of one family keep each other's settings when `env.id` changes."""

    id: str = Field(description="A built-in task, a Gymnasium id, or module:factory.")
    backend: Literal["auto", "cpu", "mjx", "warp"] = Field(
        "auto", description="Physics for MuJoCo tasks. auto: a GPU's, if any, for 1,024+ envs."
    )
    episode_length: PositiveInt | None = Field(
        None,
        description="Time limit in steps. null keeps the env's own.",
        json_schema_extra=elsewhere("max_episode_steps", "time_limit"),
    )

    @classmethod
    def unbundle(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """With the settings spelt out that any of these stand for."""
        return dict(values)

    def check(self) -> None:
        """Raises InputError if the env can't be found here. Quick: it builds nothing."""

    def choose_backend(self, count: int) -> str:
        """What `count` envs would step on here: `backend`, with `auto` resolved."""
        return "cpu" if self.backend == "auto" else self.backend

    @abstractmethod
    def build(self, count: int, threads: int = 1, render: bool = False) -> Env: ...

    @property
    def real_time(self) -> bool:
        """Whether to `connect` to it, in place of building it."""
        return False

    def connect(self, count: int, seed: int) -> Devices:
        raise NotImplementedError

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        """Without what only serves training. `given` are the keys that the user has just set."""
        return self

    def evaluation(self) -> Evaluation:
        return Evaluation()

    def report(
        self, episodes: Sequence[Mapping[str, float]], picture: Path | None
    ) -> dict[str, Any]:
        """Changes to an evaluation's result, from its episodes' metrics. None takes a key away."""
        return {}

    def read_demonstrations(self, files: Sequence[Path]) -> tuple[EnvSpec, Iterator[list[Reading]]]:
        """The env's spaces, and the stretches of play in recordings that are worth imitating."""
        raise InputError(f"algo.demos can't be used: the env '{self.id}' has no recordings")
