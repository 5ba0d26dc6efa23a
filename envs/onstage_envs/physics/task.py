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
    """The result of one step of a `Task`, which `Task.judge` returns.

    Each array has one entry for each env. Only `reward` is required.
    """

    reward: Array
    """The step's reward."""
    terminated: Array = False
    """Whether the episode has reached a terminal state."""
    carry: Fields | None = None
    """The task's new carry, or None to leave the carry unchanged."""
    truncated: Array = False
    """Whether the task cuts the episode short. Onstage applies the time limit itself."""


class View(NamedTuple):
    """The camera for videos. It looks at `height`, or at the robot if that is None."""

    distance: float = 4.0
    height: float | None = 0.8
    azimuth: float = 90.0
    shadows: bool = False
    elevation: float = -12.0


class Task(ABC):
    """Base class for a MuJoCo task of your own, which steps a whole batch of envs at once.

    A subclass sets `model`, and defines `observe` and `judge`. It then runs on every
    `env.backend`. Train it with `onstage train my_task.py:MyTask`. The constructor receives
    `env.kwargs`.

    The methods share these arguments. Every array has one row for each env.

    - `xp` is the array module: NumPy on `cpu`, and `jax.numpy` on `mjx` and `warp`.
    - `random` has `uniform(low, high, size)` and `standard_normal(size)`.
    - `data` is a dict of `qpos`, `qvel` and the `MjData` fields named in `fields`. If the task
      defines `sense`, `data` is that method's result.
    - `carry` is a dict of the arrays that the task keeps from one step to the next.

    On `mjx` and `warp`, JAX traces the methods that receive `xp`. They must not write into an
    array, or branch on an array's values.
    """

    model: Any
    """The `mujoco.MjModel`. Actions are its controls, so each actuator needs a `ctrlrange`."""
    substeps = 1
    """Number of physics steps for each action."""
    episode_length = 1000
    """Time limit of an episode, in actions. The setting `env.episode_length` overrides it."""
    max_speed = 1e4
    """A joint faster than this speed, in m/s or rad/s, ends the episode as `diverged`."""
    fields: tuple[str, ...] = ()
    """Names of the `MjData` fields to add to `data`, such as `site_xpos`."""
    view = View()
    """The position of the camera for videos."""
    stagger = False
    """Whether to shorten first episodes by different amounts, so that envs don't reset together."""
    level_space: LevelSpace | None = None
    """The parameters of the levels that a curriculum can choose, or None if there are no levels."""
    level_slots = 0
    """Number of levels that are played at a time."""

    def set_levels(self, levels: Levels) -> None:
        """Sets the levels that the next `prepare` builds. A task with levels must define it."""
        raise NotImplementedError

    def prepare(self, seed: int, count: int) -> Scene:
        """Builds the parts of the world that stay fixed until all envs are reset.

        It runs in NumPy on every back end.

        Args:
            seed: The seed of the reset.
            count: The number of envs.

        Returns:
            The model fields that differ between envs, and the arrays that all envs share.
        """
        return Scene({}, {})

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        """Chooses the initial state of new episodes. The default is `qpos0`, at rest.

        Args:
            xp: The array module.
            random: The random generator.
            envs: The indices of the envs that start an episode.
            shared: The shared arrays that `prepare` returned.
            last: The carry of all envs. It is empty before the first episode.

        Returns:
            `qpos` and `qvel`, each with `len(envs)` rows.
        """
        return xp.tile(self.model.qpos0, (len(envs), 1)), xp.zeros((len(envs), self.model.nv))

    def surroundings(self, xp: Any, qpos: Array) -> Fields:
        """Returns the model fields to override in each env for the next step, on `mjx`."""
        return {}

    def holding(self, qpos: Array) -> Array:
        """Returns the controls that apply while an episode's first observation is computed."""
        return 0.0

    def sense(self, xp: Any, data: Fields) -> Any:
        """Converts MuJoCo's fields to the `data` of the other methods. The default keeps them."""
        return data

    def begin(self, xp: Any, random: Random, data: Any) -> Fields:
        """Creates the carry at the start of an episode.

        Args:
            xp: The array module.
            random: The random generator.
            data: The initial state.

        Returns:
            A dict of the arrays to keep from step to step. The default is empty.
        """
        return {}

    def act(self, xp: Any, random: Random, carry: Fields, action: Array) -> Drive:
        """Converts actions to actuator controls. By default, the actions are the controls."""
        return Drive(action, action, None, carry)

    @abstractmethod
    def judge(self, xp: Any, random: Random, carry: Fields, data: Any, action: Array) -> Outcome:
        """Computes a step's reward, and whether the episode ends.

        Args:
            xp: The array module.
            random: The random generator.
            carry: The carry from before the step.
            data: The state after the step.
            action: The actions that led to `data`.

        Returns:
            An `Outcome`, of which only `reward` is required.
        """

    @abstractmethod
    def observe(self, xp: Any, random: Random, carry: Fields, data: Any) -> Observations:
        """Computes the observations.

        Args:
            xp: The array module.
            random: The random generator.
            carry: The current carry.
            data: The current state.

        Returns:
            A dict with the key `policy`, whose array has the shape `[envs, size]`. An optional
                key `critic` holds extra inputs that only the critic sees.
        """

    def figures(self, xp: Any, carry: Fields, diverged: Array) -> Fields:
        """Computes the task's own metrics, which Onstage reads at the end of each episode.

        Args:
            xp: The array module.
            carry: The current carry. An env that has diverged keeps its previous carry.
            diverged: Whether each env's simulation blew up in this step.

        Returns:
            An array for each metric, such as `success`. There may be up to 1,000 metrics, with
                names of up to 100 characters.
        """
        return {}

    def filmed(self, carry: Fields) -> Any:
        """Returns the model with which a video draws the first env. The default is `model`."""
        return self.model

    def action_bounds(self) -> tuple[Any, Any]:
        """Returns the lower and upper bounds of the actions. The default is each `ctrlrange`."""
        low, high = self.model.actuator_ctrlrange.astype("float32").T.tolist()
        return low, high

    def controller(self) -> dict[str, Any]:
        """Returns what a robot needs to run the policy. It is stored with the trained policy."""
        return {}

    def script_at(self) -> int | None:
        """Returns the index of a scripted controller's action in the critic's input, or None."""
        return None

    def mirrors(self) -> dict[str, Mirror]:
        """Returns how to mirror each observation group and the `action`, for a symmetric task."""
        return {}
