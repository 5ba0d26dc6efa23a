"""What a MuJoCo task defines."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

from onstage_envs.env import Observations
from onstage_protos.data.levels import Levels, LevelSpace
from onstage_protos.data.spaces import Array

Fields = dict[str, Array]
"""Arrays by name, each with a leading env axis."""


class Random(Protocol):
    """The part of `numpy.random.Generator` that tasks and policies use. JAX has a stand-in."""

    def uniform(self, low: float, high: float, size: tuple[int, ...]) -> Array: ...

    def standard_normal(self, size: tuple[int, ...]) -> Array: ...


class Scene(NamedTuple):
    """What a seed settles for all episodes. On a GPU it is data, so a new one compiles nothing."""

    models: Fields
    """Fields of the model that differ between envs."""
    shared: Fields
    """Arrays with no env axis, which are sensed too. `hfield_data` replaces the model's."""


class Drive(NamedTuple):
    action: Array
    """As it is to be judged."""
    control: Array
    """[envs, actuators], or [envs, substeps, actuators]."""
    push: Array | None
    """[envs, n], added to the first n of `qvel`."""
    carry: Fields


class Outcome(NamedTuple):
    reward: Array
    terminated: Array = False
    carry: Fields | None = None
    """None keeps the one that there is."""
    truncated: Array = False


class View(NamedTuple):
    """How to film it: from how far, looking at what height, or else at the robot's own."""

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
    """Whether to cut first episodes short by different amounts, so that envs are out of step."""
    level_space: LevelSpace | None = None
    level_slots = 0

    def set_levels(self, levels: Levels) -> None:
        """For the next `prepare`."""
        raise NotImplementedError

    def prepare(self, seed: int, count: int) -> Scene:
        """In NumPy, on every back end."""
        return Scene({}, {})

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        """`qpos` and `qvel` for new episodes in `envs`. `last` is all envs' carry, if any yet."""
        return xp.tile(self.model.qpos0, (len(envs), 1)), xp.zeros((len(envs), self.model.nv))

    def surroundings(self, xp: Any, qpos: Array) -> Fields:
        """On `mjx`: fields of the model, by env, that hold for the next step."""
        return {}

    def holding(self, qpos: Array) -> Array:
        """The controls under which a new episode is first sensed."""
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
        """Scores the step that `action` took to `data`."""

    @abstractmethod
    def observe(self, xp: Any, random: Random, carry: Fields, data: Any) -> Observations: ...

    def figures(self, xp: Any, carry: Fields, diverged: Array) -> Fields:
        """As in `Step`. An env that has diverged has the carry of the step before."""
        return {}

    def filmed(self, carry: Fields) -> Any:
        """The model in which to draw the first env."""
        return self.model

    def action_bounds(self) -> tuple[Any, Any]:
        low, high = self.model.actuator_ctrlrange.astype("float32").T.tolist()
        return low, high

    def controller(self) -> dict[str, Any]:
        """As in `EnvSpec`."""
        return {}
