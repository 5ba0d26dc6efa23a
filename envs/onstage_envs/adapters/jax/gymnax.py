"""Gymnax's envs, with any of its wrappers."""

import copy
import dataclasses
from functools import partial
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.jax.gymnax_pictures import Painter
from onstage_envs.adapters.jax.names import NamedEnv
from onstage_envs.adapters.jax.single import SingleEnv, Transition, require_known
from onstage_protos.data.spaces import Array, Path, Space
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.errors import InputError, suggestion

_TIME_LIMIT = "max_steps_in_episode"
_NO_LIMIT = 2**30
_TRUNCATED = "onstage_truncated"
"""The key of `info` under which the bare env tells of a truncation, past any wrappers."""


class GymnaxEnv(SingleEnv):
    def __init__(self, env: Any, params: Any, settings: FactorySettings) -> None:
        self._env, bare = _without_autoreset(env)
        if settings.episode_length and hasattr(params, _TIME_LIMIT):
            steps = min(settings.episode_length * settings.action_repeat, _NO_LIMIT)
            params = dataclasses.replace(params, **{_TIME_LIMIT: steps})
        self._params = params
        self._painter = Painter(bare, params)
        self._ignores_masks = settings.action_mask is False
        self.action = _convert(self._env.action_space(params), is_action=True)

    def reset(self, variation: Any, key: Array) -> tuple[Any, Any]:
        obs, state = self._env.reset(key, self._params)
        return state, obs

    def step(self, variation: Any, state: Any, action: Any, key: Array) -> tuple[Any, Transition]:
        obs, state, reward, done, info = self._env.step(key, state, action, self._params)
        if _TRUNCATED not in info:
            raise InputError(
                "a wrapper drops the env's `info`, which Onstage needs to tell truncation from "
                "termination. Make the wrapper return the `info` that it receives"
            )
        in_obs = isinstance(obs, dict) and ACTION_MASK in obs
        if ACTION_MASK in info and not (in_obs or self._ignores_masks):
            raise InputError(
                f"its info has {ACTION_MASK}, but Gymnax's reset has no info. Put the mask in a "
                "Dict observation, or ignore it with env.action_mask=false"
            )
        done = jnp.asarray(done, bool)
        truncated = done & info[_TRUNCATED]
        metrics = {
            name: value
            for name, value in info.items()
            if name not in ("discount", _TRUNCATED) and getattr(value, "shape", None) == ()
        }
        return state, Transition(obs, reward, done & ~truncated, truncated, metrics)

    def declared_space(self, path: Path) -> Space | None:
        try:
            space = self._env.observation_space(self._params)
            for key in path:
                space = space.spaces[key]
            return _convert(space, is_action=False)
        except (NotImplementedError, AttributeError, LookupError, ValueError):
            return None  # Gymnax's own trainers never check it against the observations.

    def render(self, states: Any) -> Array:
        state = jax.tree.map(lambda batch: batch[0], states)
        while hasattr(state, "env_state"):  # A wrapper's.
            state = state.env_state
        return self._painter.picture(state)

    def close(self) -> None:
        self._painter.close()


def _without_autoreset(env: Any) -> tuple[Any, Any]:
    """Copies the env and its wrappers, and returns the outermost and the bare one."""
    if not isinstance(env, Environment):
        wrapper = object.__new__(type(env))  # `copy` would recurse in its `__getattr__`.
        vars(wrapper).update(vars(env))
        wrapper._env, bare = _without_autoreset(env._env)
        return wrapper, bare
    if type(env).step is not Environment.step:
        raise InputError(
            f"{type(env).__name__} replaces Gymnax's `step`, which hides the last observation of "
            "each episode. Define `step_env` instead"
        )
    bare = copy.copy(env)
    bare.step = partial(_step_without_reset, bare)
    return bare, bare


def _step_without_reset(env: Any, key: Array, state: Any, action: Any, params: Any = None) -> Any:
    """An end is a truncation if the same step would not be an end with no time limit.

    `is_terminal` could not tell, because MinAtar's envs store `done` in their state.
    """
    params = env.default_params if params is None else params
    obs, after, reward, done, info = env.step_env(key, state, action, params)
    ends_anyway = done
    if hasattr(params, _TIME_LIMIT):
        endless = dataclasses.replace(params, **{_TIME_LIMIT: _NO_LIMIT})
        ends_anyway = env.step_env(key, state, action, endless)[3]
    return obs, after, reward, done, {**info, _TRUNCATED: jnp.logical_not(ends_anyway) & done}


def _convert(space: Any, is_action: bool) -> Space:
    if isinstance(space, spaces.Discrete):
        return Space(kind="discrete", dtype="int32", counts=(int(space.n),), starts=(0,))
    if not isinstance(space, spaces.Box):
        raise InputError(f"a {type(space).__name__} space is not supported; use Box or Discrete")
    shape = tuple(map(int, np.atleast_1d(space.shape)))
    low, high = (np.broadcast_to(bound, shape).ravel() for bound in (space.low, space.high))
    if is_action:
        dtype = jax.dtypes.canonicalize_dtype(space.dtype).name
        return Space(kind="box", shape=shape, dtype=dtype, low=_bounds(low), high=_bounds(high))
    least, greatest = (bound[:1] if np.unique(bound).size == 1 else bound for bound in (low, high))
    return Space(kind="box", shape=shape, least=_bounds(least), greatest=_bounds(greatest))


def _bounds(values: Array) -> tuple[float | None, ...]:
    return tuple(float(value) if np.isfinite(value) else None for value in values)


def adapt(given: Any, settings: FactorySettings) -> SingleEnv:
    if settings.backend != "auto":
        raise InputError(f"env.backend={settings.backend} is for MuJoCo, which Gymnax does not use")
    if isinstance(given, NamedEnv):
        given = _load(given)
    env, params = given if isinstance(given, tuple) else (given, given.default_params)
    return GymnaxEnv(env, params, settings)


def _load(named: NamedEnv) -> tuple[Any, Any]:
    """`kwargs` that name a field of the env's params set it, and the others go to its class."""
    require_known(named, gymnax.registered_envs)
    fields = {field.name for field in dataclasses.fields(gymnax.make(named.name)[1])}
    for_params = {key: value for key, value in named.kwargs.items() if key in fields}
    for_class = {key: value for key, value in named.kwargs.items() if key not in fields}
    try:
        env, params = gymnax.make(named.name, **for_class)
    except TypeError as error:
        advice = "".join(suggestion(key, fields) for key in for_class)
        raise InputError(
            f"env.kwargs does not match the env's arguments: {error}.{advice}"
        ) from None
    return env, dataclasses.replace(params, **for_params)
