"""Fitting the number of envs, and an algorithm's batches and snippets, to each other."""

import dataclasses

from onstage.config.sources import Config
from onstage_envs.adapters.factories import FactorySettings

_ENVS_TO_SHARE = 64
"""With twice as many, PPO takes half as many steps again to learn Pendulum."""


def share_envs(config: Config, actors: int) -> Config:
    """Gives each of many actors fewer copies of an env that is stepped one copy at a time.

    More copies would make no more steps, but only older ones, and larger batches.
    """
    env, actor = config.env, config.actor
    if "envs" in actor.model_fields_set or actors * actor.envs <= _ENVS_TO_SHARE:
        return config
    if config.run.lockstep or not (isinstance(env, FactorySettings) and env.steps_one_by_one()):
        return config
    actor = actor.model_copy(update={"envs": max(1, _ENVS_TO_SHARE // actors)})
    return dataclasses.replace(config, actor=actor)


def fit_to_envs(config: Config, actors: int, given_keys: set[str]) -> Config:
    """Resizes `algo` for the number of envs. The user set `given_keys`, so those are kept."""
    if config.run.lockstep:
        return config
    fixed = {key.removeprefix("algo.") for key in given_keys}
    sizes = config.algo.sized_for(actors * config.actor.envs, fixed)
    algo = type(config.algo).parse("algo", config.algo.model_dump() | sizes)
    return dataclasses.replace(config, algo=algo)
