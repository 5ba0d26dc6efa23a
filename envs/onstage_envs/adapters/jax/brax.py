"""Brax's envs. Playground's have the same `State` and the same training wrappers."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.jax.names import NamedEnv
from onstage_envs.adapters.jax.single import SingleEnv, Transition, require_known
from onstage_envs.physics.camera import Camera
from onstage_envs.physics.task_env import silence_mujoco
from onstage_protos.data.spaces import Array, Space
from onstage_protos.runtime.errors import InputError

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints that Warp is not installed.
    from brax import envs
    from brax.envs.wrappers import training
    from mujoco import mjx

DEFAULT_TIME_LIMIT = 1000
"""What Brax's `create`, and both suites' training wrappers, take if they are given none."""

if not hasattr(mujoco.MjModel, "geom_solmix"):
    # MuJoCo has dropped it. Brax's own pipelines read it, only to check that it is all one value.
    mujoco.MjModel.geom_solmix = property(lambda model: np.ones(model.ngeom))


def _leaves(model: Any) -> tuple[list[Any], Any]:
    """With None as a leaf, so that a model's line up with those of its `in_axes`."""
    return jax.tree.flatten(model, is_leaf=lambda leaf: leaf is None)


class BraxEnv(SingleEnv):
    """Takes off the training wrappers, and keeps their settings.

    They would hide an episode's last observation, and begin every episode from one cached state.
    """

    MODEL = "sys"
    """The attribute of the bare env that domain randomization replaces."""
    RANDOMIZER: Any = training.DomainRandomizationVmapWrapper
    MODELS = "_sys_v"
    """The attribute of that wrapper which holds its batch of models."""
    WRAPPERS: tuple[type, ...] = (
        RANDOMIZER,
        training.VmapWrapper,
        training.EpisodeWrapper,
        training.AutoResetWrapper,
        training.EvalWrapper,
    )

    time_limit: int | None = DEFAULT_TIME_LIMIT
    sums_metrics = True

    def __init__(self, given: Any) -> None:
        self._bare = given.unwrapped
        self._draw_models: Callable[[Array, int], Any] | None = None
        self._camera: Camera | None = None
        self._read_config()
        self._env = given
        while self._take_settings_of(self._env):
            self._env = self._env.env
        self._refuse_training_wrappers_left_on()
        size = self._env.action_size
        self.action = Space(kind="box", shape=(size,), low=(-1,) * size, high=(1,) * size)

    def _read_config(self) -> None:
        if hasattr(self._bare, "sys"):
            self.steps_per_second = 1 / float(getattr(self._bare, "dt", 1 / 30))

    def _take_settings_of(self, env: Any) -> bool:
        """Returns whether it is a training wrapper."""
        if type(env) is training.EpisodeWrapper:
            self.time_limit, self.action_repeat = env.episode_length, env.action_repeat
        elif type(env) is self.RANDOMIZER:
            self._deal_out(getattr(env, self.MODELS), env._in_axes)
        return type(env) in self.WRAPPERS

    def _refuse_training_wrappers_left_on(self) -> None:
        inner = self._env
        while inner is not None and inner is not self._bare:
            if isinstance(inner, self.WRAPPERS):
                raise InputError(
                    f"{type(self._env).__name__} extends or is outside one of the suite's training "
                    "wrappers, which Onstage replaces with its own code. Put your wrappers inside "
                    "the training wrappers, or remove the training wrappers"
                )
            inner = vars(inner).get("env")

    def _randomize(self, example: Any, axes: Any, draw: Callable[[Array, int], Any]) -> None:
        """`draw` gives the leaves that vary, by their places among those of `example`."""
        self._common_leaves, self._structure = _leaves(example)
        self._varied = [i for i, axis in enumerate(_leaves(axes)[0]) if axis is not None]
        self._draw_models = draw

    def _deal_out(self, models: Any, axes: Any) -> None:
        """Has the envs share a wrapper's models, however many those are."""

        def draw(key: Array, count: int) -> dict[int, Array]:
            varied = self._varied_leaves(models)
            available = max(map(len, varied.values()), default=1)
            rows = jnp.resize(jax.random.permutation(key, available), (count,))
            return {place: leaf[rows] for place, leaf in varied.items()}

        self._randomize(models, axes, draw)

    def _varied_leaves(self, models: Any) -> dict[int, Array]:
        leaves = _leaves(models)[0]
        return {place: leaves[place] for place in self._varied}

    def draw_variations(self, key: Array, count: int) -> Any:
        return self._draw_models(key, count) if self._draw_models else None

    @contextlib.contextmanager
    def _varied_by(self, variation: dict[int, Array] | None) -> Iterator[None]:
        if variation is None:
            yield
            return
        plain = getattr(self._bare, self.MODEL)
        leaves = [variation.get(place, leaf) for place, leaf in enumerate(self._common_leaves)]
        setattr(self._bare, self.MODEL, self._structure.unflatten(leaves))
        try:
            yield
        finally:
            setattr(self._bare, self.MODEL, plain)

    def reset(self, variation: Any, key: Array) -> tuple[Any, Any]:
        with self._varied_by(variation):
            state = self._env.reset(key)
        return state, state.obs

    def step(self, variation: Any, state: Any, action: Any, key: Array) -> tuple[Any, Transition]:
        with self._varied_by(variation):
            state = self._env.step(state, action)
        done = jnp.asarray(state.done, bool)
        truncated = done & jnp.asarray(state.info.get("truncation", False), bool)
        return state, Transition(
            state.obs, state.reward, done & ~truncated, truncated, state.metrics
        )

    def restart_if(self, restarts: Array, fresh: Any, state: Any) -> Any:
        def choose(new: Any, old: Any) -> Any:
            # Data knows which of its arrays Warp shares among all the envs.
            return old.where(restarts, new) if is_data(old) else jnp.where(restarts, new, old)

        def is_data(value: Any) -> bool:
            return type(value) is mjx.Data

        return jax.tree.map(choose, fresh, state, is_leaf=is_data)

    def _scene(self, states: Any) -> tuple[Any, dict[str, Array]]:
        """The MuJoCo model, and the batch's arrays that place everything in it."""
        model = getattr(getattr(self._bare, "sys", None), "mj_model", None)
        if model is None:
            raise InputError("--video needs a Brax env that has a MuJoCo model")
        return model, {"qpos": states.pipeline_state.q}

    def render(self, states: Any) -> Array:
        model, fields = self._scene(states)
        self._camera = self._camera or Camera(model, None)
        return self._camera.picture(**{name: np.asarray(x)[0] for name, x in fields.items()})

    def close(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None


def adapt(given: Any, settings: FactorySettings) -> SingleEnv:
    if settings.backend != "auto":
        raise InputError(
            "env.backend does not apply to a Brax env. Choose its physics with env.kwargs.backend"
        )
    if isinstance(given, NamedEnv):
        require_known(given, envs._envs)
        silence_mujoco()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # That it is no longer maintained.
            given = envs.create(given.name, **given.kwargs)
    return BraxEnv(given)
