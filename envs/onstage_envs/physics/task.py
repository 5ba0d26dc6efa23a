"""The interface of a MuJoCo task, which is written once and runs on every back end."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

from onstage_protos.data.levels import Levels, LevelSpace
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import Mirror

Fields = dict[str, Array]
"""Arrays by name, each with a leading env axis."""


class Random(Protocol):
    """The part of `numpy.random.Generator` that tasks and policies use. JAX has a stand-in."""

    def uniform(self, low: float, high: float, size: tuple[int, ...]) -> Array: ...

    def standard_normal(self, size: tuple[int, ...]) -> Array: ...


class Scene(NamedTuple):
    """The parts of the world that a seed fixes for all episodes.

    On a GPU they are inputs of the jitted step, so a new scene needs no compilation.
    """

    models: Fields
    """Fields of the model that differ between envs."""
    shared: Fields
    """Arrays with no env axis, also passed to `Task.sense`. `hfield_data` replaces the model's."""


class Drive(NamedTuple):
    """What `Task.act` makes of an action."""

    action: Array
    """The action as `Task.judge` will receive it."""
    control: Array
    """[envs, actuators], or [envs, substeps, actuators]."""
    push: Array | None
    """[envs, n], added to the first n of `qvel`."""
    carry: Fields


class Outcome(NamedTuple):
    """What `Task.judge` returns. Each array is [envs]."""

    reward: Array
    terminated: Array = False
    carry: Fields | None = None
    """The new carry, or None to leave it unchanged."""
    truncated: Array = False


class View(NamedTuple):
    """The camera for videos. It looks at `height`, or at the robot if that is None."""

    distance: float = 4.0
    height: float | None = 0.8
    azimuth: float = 90.0
    shadows: bool = False
    elevation: float = -12.0


class Task(ABC):
    """Pure array code over `xp`, which is NumPy or `jax.numpy`.

    `data` holds `qpos`, `qvel` and the MjData fields named in `fields`, or is what `sense` makes of
    those. `carry` is whatever the task keeps from one step to the next.
    """

    model: Any
    substeps = 1
    episode_length = 1000
    max_speed = 1e4
    """A joint faster than this, in m/s or rad/s, means that the simulation has blown up."""
    fields: tuple[str, ...] = ()
    view = View()
    stagger = False
    """Whether to shorten first episodes by different amounts, so that envs don't reset together."""
    level_space: LevelSpace | None = None
    level_slots = 0

    def set_levels(self, levels: Levels) -> None:
        """Sets the levels that the next `prepare` builds."""
        raise NotImplementedError

    def prepare(self, seed: int, count: int) -> Scene:
        """Builds the scene for a reset of all envs. It runs in NumPy on every back end."""
        return Scene({}, {})

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        """`qpos` and `qvel` for new episodes in `envs`.

        `last` is the carry of all envs, and is empty before the first episode.
        """
        return xp.tile(self.model.qpos0, (len(envs), 1)), xp.zeros((len(envs), self.model.nv))

    def surroundings(self, xp: Any, qpos: Array) -> Fields:
        """On `mjx`: per-env fields of the model to override for the next step."""
        return {}

    def holding(self, qpos: Array) -> Array:
        """The controls that are in force when an episode's first observation is computed."""
        return 0.0

    def sense(self, xp: Any, data: Fields) -> Any:
        return data

    def begin(self, xp: Any, random: Random, data: Any) -> Fields:
        """The carry at the start of an episode."""
        return {}

    def act(self, xp: Any, random: Random, carry: Fields, action: Array) -> Drive:
        return Drive(action, action, None, carry)

    @abstractmethod
    def judge(self, xp: Any, random: Random, carry: Fields, data: Any, action: Array) -> Outcome:
        """Computes the reward and termination. `data` is the state that `action` led to."""

    @abstractmethod
    def observe(self, xp: Any, random: Random, carry: Fields, data: Any) -> Observations: ...

    def figures(self, xp: Any, carry: Fields, diverged: Array) -> Fields:
        """The task's `Step.metrics`. An env that has diverged has the carry of the step before."""
        return {}

    def filmed(self, carry: Fields) -> Any:
        """The model in which to draw the first env."""
        return self.model

    def action_bounds(self) -> tuple[Any, Any]:
        low, high = self.model.actuator_ctrlrange.astype("float32").T.tolist()
        return low, high

    def controller(self) -> dict[str, Any]:
        """The task's `EnvSpec.controller`."""
        return {}

    def script_at(self) -> int | None:
        """As `EnvSpec.script_at`."""
        return None

    def mirrors(self) -> dict[str, Mirror]:
        """The task's `EnvSpec.mirrors`."""
        return {}
