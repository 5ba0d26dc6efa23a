"""Builds a batch of a user's env: its own vector env if it has one, or else copies of it."""

import contextlib
import copy
import inspect
from functools import partial
from typing import Any

import gymnasium

from onstage_envs.adapters.factories import Factory, FactorySettings, working_folder
from onstage_envs.adapters.jax.names import suite_of
from onstage_envs.adapters.single.batch import GymnasiumBatch
from onstage_envs.adapters.single.making import call_factory, uses_gymnasium_make
from onstage_envs.adapters.surroundings import Surroundings
from onstage_envs.adapters.vector.apis import find_api
from onstage_envs.adapters.vector.batch import VectorBatch
from onstage_envs.env import Env
from onstage_envs.registry import find_builder


def build_batch(settings: FactorySettings, factory: Factory, count: int, render: bool) -> Env:
    around = Surroundings(working_folder(settings.id))
    with contextlib.ExitStack() as if_it_fails:
        if_it_fails.callback(around.restore)
        if _needs_num_envs(factory) and "num_envs" not in settings.kwargs:
            factory = partial(factory, num_envs=count)
        env = call_factory(settings, factory, render)
        if suite_of(env):
            return find_builder("jax")(settings, env, count)
        if uses_gymnasium_make(factory) and count > 1 and not render:
            env = _vector_entry_point(settings, factory, env, count) or env
        batch: Env
        if api := None if settings.multi_agent else find_api(env):
            if_it_fails.callback(env.close)
            batch = VectorBatch(settings, env, factory, api, around)
        else:
            batch = GymnasiumBatch(settings, env, factory, count, around)
        if_it_fails.pop_all()
        return batch


def _needs_num_envs(factory: Factory) -> bool:
    try:
        parameter = inspect.signature(factory).parameters.get("num_envs")
    except ValueError:  # Compiled code may have no signature.
        return False
    return parameter is not None and parameter.default is parameter.empty


def _vector_entry_point(settings: FactorySettings, factory: Any, single: Any, count: int) -> Any:
    """The id's own vector env, if it has one that is the same task. `single` is then closed.

    A raw ALE env's is not: it preprocesses the frames.
    """
    name = settings.id.rpartition(":")[2]
    if factory.args != (name,) or factory.keywords.keys() - {"disable_env_checker"}:
        return None  # It is a user's own call of gymnasium.make.
    spec = gymnasium.spec(name)
    changed = settings.episode_length or settings.action_repeat != 1 or settings.multi_agent
    if not spec.vector_entry_point or spec.additional_wrappers or changed:
        return None
    kwargs: dict[str, Any] = copy.deepcopy(settings.kwargs)
    try:
        vector = gymnasium.make_vec(spec, count, **kwargs)
    except TypeError:  # It takes other arguments than the single env.
        return None
    spaces = vector.single_observation_space, vector.single_action_space
    if spaces != (single.observation_space, single.action_space):
        vector.close()
        return None
    single.close()
    return vector
