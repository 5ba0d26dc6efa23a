"""Sizing a new run whose physics is on a GPU, where the presets' few envs would leave it idle."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

from onstage.config.sizing import count_actors_on_gpus, count_members, is_jax_env
from onstage.config.sources import Config, Tree
from onstage_envs.env import ON_JAX
from onstage_envs.physics.gpu import jax_gpus, jax_has_gpu
from onstage_envs.physics.settings import ENVS_FOR_A_GPU, TaskSettings

_ENVS_THAT_FILL_A_GPU = 4096
_ENVS_FOR_JAX_ON_A_CPU = 64
_LONGEST_SNIPPET = 32
_FEWEST_UPDATES = 256
_FEWEST_SECONDS = 300
"""A run that is shorter would spend much of its time compiling."""


def fit_to_gpu(config: Config, given: Collection[str], local_actors: bool) -> Config:
    """`config` with the envs and batches that fill a GPU, if its actors will step on one.

    A round, which is one snippet from every env of every actor, fits in one batch.

    Args:
        given: the dotted keys that the user has set. These keep their values.
        local_actors: whether the actors run on this machine.
    """
    # An algorithm that reuses its data is bound by its learner, and a device by the clock.
    if "batch_steps" not in type(config.algo).model_fields or config.device.named:
        return config
    actors = count_actors_on_gpus(config, local_actors)
    envs = config.actor.envs if "actor.envs" in given else _count_envs(config, given, actors)
    local_actors = local_actors and config.actor.processes != 0
    if not _steps_on_a_gpu(config, given, envs, local_actors):
        return _fit_to_jax_on_a_cpu(config, local_actors)

    changes: Tree = {"actor.envs": envs, **_batch_sizes(config, given, actors * envs)}
    sections = {}
    for name in ("actor", "algo", "pbt", "run"):
        settings = getattr(config, name)
        values = settings.model_dump()
        values |= {key: changes[f"{name}.{key}"] for key in values if f"{name}.{key}" in changes}
        sections[name] = type(settings).parse(name, values)
    return dataclasses.replace(config, **sections)


def _fit_to_jax_on_a_cpu(config: Config, local_actors: bool) -> Config:
    """A JAX env has one actor, and each of its steps has a fixed cost that more envs share."""
    is_settled = "envs" in config.actor.model_fields_set or config.run.lockstep
    if is_settled or config.actor.processes not in (None, 1):
        return config
    if not is_jax_env(config, local_actors):
        return config
    actor = config.actor.model_copy(update={"envs": _ENVS_FOR_JAX_ON_A_CPU})
    return dataclasses.replace(config, actor=actor)


def _steps_on_a_gpu(config: Config, given: Collection[str], envs: int, local_actors: bool) -> bool:
    if config.env.backend in ON_JAX:
        # A learner on its own can't see its actors' machines, and these back ends are for GPUs.
        return not local_actors or jax_has_gpu()
    if not local_actors or ("actor.envs" not in given and not _may_take_the_gpu(config)):
        return False
    if envs < ENVS_FOR_A_GPU:
        return False
    return jax_has_gpu() if is_jax_env(config) else config.env.choose_backend(envs) in ON_JAX


def _may_take_the_gpu(config: Config) -> bool:
    """Whether `env.backend=auto` may raise `actor.envs` so far that it chooses the GPU."""
    # A user's own task or robot may use what MJX lacks.
    is_built_in = isinstance(config.env, TaskSettings) and config.env.is_built_in()
    return (
        (is_built_in or is_jax_env(config))
        # More processes, threads or members mean that the user wants the CPU's cores.
        and config.actor.processes in (None, 1)
        and config.actor.threads == 1
        and not config.pbt.enabled
        # A GPU's sums do not repeat bit for bit.
        and not config.run.lockstep
        # Each level assignment would take thousands of envs, so few levels would be tried.
        and config.curriculum.name == "none"
        and (config.run.seconds or math.inf) >= _FEWEST_SECONDS
    )


def _snippet_length(config: Config, given: Collection[str]) -> int:
    length, batch = config.algo.snippet_length, _batch_steps(config)
    if "algo.snippet_length" in given or length <= _LONGEST_SNIPPET or batch % _LONGEST_SNIPPET:
        return length
    return _LONGEST_SNIPPET


def _batch_steps(config: Config) -> int:
    return config.algo.model_dump()["batch_steps"]


def _count_envs(config: Config, given: Collection[str], actors: int) -> int:
    """Envs per actor: a power of two within the user's batch and step limit, or the preset's."""
    gpus = max(1, min(actors, len(jax_gpus()))) if actors > 1 else 1
    total = gpus * _ENVS_THAT_FILL_A_GPU // count_members(config)
    length = _snippet_length(config, given)
    if "algo.batch_steps" in given:
        total = min(total, _batch_steps(config) // length)
    elif "run.steps" in given and config.run.steps:
        total = min(total, config.run.steps // _FEWEST_UPDATES // length)
    if total // actors <= config.actor.envs:
        return config.actor.envs
    return 1 << int(math.log2(total // actors))


def _batch_sizes(config: Config, given: Collection[str], envs: int) -> Tree:
    """The settings that change for a round of `envs` snippets, by dotted key.

    A batch that grows n times is cut into minibatches sqrt(n) times as large. The step limit and
    the schedules stretch as much, so the run takes as many gradient steps as its preset does.
    """
    algo: dict[str, Any] = config.algo.model_dump()
    batch = algo["batch_steps"]
    if envs * algo["snippet_length"] <= batch:
        return {}
    length = _snippet_length(config, given)
    if "algo.batch_steps" in given:
        return {"algo.snippet_length": length}

    round_steps = envs * length
    grown = round_steps * math.ceil(batch / round_steps)
    stretch = round(math.sqrt(grown / batch))
    keys = ("minibatch_steps", "lr_decay_steps", "script_steps", "teacher_steps")
    in_steps = {f"algo.{key}": algo.get(key) for key in keys} | {"run.steps": config.run.steps}
    if config.pbt.enabled:
        in_steps["pbt.interval_steps"] = config.pbt.interval_steps or config.algo.PBT_INTERVAL
    stretched = {key: n * stretch for key, n in in_steps.items() if n and key not in given}
    return {"algo.snippet_length": length, "algo.batch_steps": grown, **stretched}
