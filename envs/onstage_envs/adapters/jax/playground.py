"""MuJoCo Playground's envs, with their configs and their domain randomization."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import jax
import warp
from mujoco_playground import registry, wrapper

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.jax.brax import DEFAULT_TIME_LIMIT, BraxEnv
from onstage_envs.adapters.jax.names import NamedEnv
from onstage_envs.adapters.jax.single import SingleEnv, require_known
from onstage_envs.physics.task_env import silence_mujoco
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.file_lock import file_lock
from onstage_protos.runtime.folders import cache_folder
from onstage_protos.runtime.settings import dotted

_IMPLEMENTATIONS = {"mjx": "jax", "warp": "warp"}
"""Playground's `impl`, by `env.backend`."""

_PRESERVED = "AutoResetWrapper_preserve_info"
"""The entry of `info` that Playground keeps from one episode to the next, for a curriculum."""


class PlaygroundEnv(BraxEnv):
    MODEL = "_mjx_model"
    RANDOMIZER = wrapper.BraxDomainRandomizationVmapWrapper
    MODELS = "_mjx_model_v"
    WRAPPERS = (*BraxEnv.WRAPPERS, RANDOMIZER, wrapper.BraxAutoResetWrapper)

    def _read_config(self) -> None:
        config = getattr(self._bare, "_config", {})
        self.time_limit = config.get("episode_length", DEFAULT_TIME_LIMIT)
        self.action_repeat = config.get("action_repeat", 1)
        self.steps_per_second = 1 / self._bare.dt
        self.backend = "warp" if self._bare.mjx_model.impl.value == "warp" else "mjx"

    def randomize_with(self, randomizer: Callable[[Any, Array], tuple[Any, Any]]) -> None:
        """Takes one of the registry's: from a model and keys, to models and their `in_axes`."""

        def models_and_axes(key: Array, count: int) -> tuple[Any, Any]:
            keys = jax.random.key_data(jax.random.split(key, count))
            return randomizer(self._bare.mjx_model, keys)

        def draw(key: Array, count: int) -> dict[int, Array]:
            return self._varied_leaves(models_and_axes(key, count)[0])

        self._randomize(*models_and_axes(jax.random.key(0), 1), draw)

    def restart_if(self, restarts: Array, fresh: Any, state: Any) -> Any:
        chosen = super().restart_if(restarts, fresh, state)
        if _PRESERVED in state.info:
            chosen.info[_PRESERVED] = state.info[_PRESERVED]
        return chosen

    def _scene(self, states: Any) -> tuple[Any, dict[str, Array]]:
        names = ("qpos", "mocap_pos", "mocap_quat")
        return self._bare.mj_model, {name: getattr(states.data, name) for name in names}


def adapt(given: Any, settings: FactorySettings) -> SingleEnv:
    env = _load(given, settings) if isinstance(given, NamedEnv) else PlaygroundEnv(given)
    if settings.backend not in ("auto", env.backend):
        raise InputError(
            f"env.backend is {settings.backend}, but the `impl` in the env's config selects "
            f"{env.backend}. Change one of them, or set env.backend=auto"
        )
    return env


def _load(named: NamedEnv, settings: FactorySettings) -> PlaygroundEnv:
    require_known(named, _all_names())
    changes = dotted(named.kwargs)
    randomizes = changes.pop("randomize", True)
    config = registry.get_default_config(named.name)
    known = dotted(config.to_dict())
    for key in changes.keys() - known.keys():
        advice = suggestion(key, [*known, "randomize"])
        raise InputError(f"env.kwargs has '{key}', which is not in its config.{advice}")
    # Playground's own default is Warp, which is very slow without a GPU.
    fastest = config.impl if jax.default_backend() == "gpu" else "jax"
    changes.setdefault("impl", _IMPLEMENTATIONS.get(settings.backend, fastest))
    if settings.episode_length:  # Some envs read their own.
        repeat = changes.get("action_repeat", config.action_repeat) * settings.action_repeat
        changes["episode_length"] = settings.episode_length * repeat

    silence_mujoco()
    warp.config.log_level = warp.LOG_WARNING
    # A robot's first load clones MuJoCo Menagerie, and a second actor would take half of it.
    with file_lock(cache_folder() / "playground.lock"):
        env = PlaygroundEnv(registry.load(named.name, config, changes))
    with contextlib.redirect_stdout(io.StringIO()):  # It prints that an env has none.
        randomizer = registry.get_domain_randomizer(named.name)
    if randomizer and randomizes:
        env.randomize_with(randomizer)
    return env


def _all_names() -> list[str]:
    """The registry's own list lacks the envs that were registered after its import."""
    groups = (registry.dm_control_suite, registry.locomotion, registry.manipulation)
    return [name for group in groups for name in group.ALL_ENVS]
