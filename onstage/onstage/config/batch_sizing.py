"""Fitting an algorithm's batches and snippets to the envs that feed it."""

import dataclasses

from onstage.config.sources import Config


def fit_to_envs(config: Config, actors: int, given_keys: set[str]) -> Config:
    """Resizes `algo` for the number of envs. The user set `given_keys`, so those are kept."""
    if config.run.lockstep:
        return config
    fixed = {key.removeprefix("algo.") for key in given_keys}
    sizes = config.algo.sized_for(actors * config.actor.envs, fixed)
    algo = type(config.algo).parse("algo", config.algo.model_dump() | sizes)
    return dataclasses.replace(config, algo=algo)
