"""What a command for several seeds may ask for, and how many seeds fit side by side."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from onstage.api.training import Options
from onstage.config.resuming import NO_EFFECT_ON_RESULT, file_name
from onstage.config.sizing import (
    count_actors,
    count_members,
    count_ranks,
    count_threads,
    is_jax_env,
)
from onstage.config.sources import Config, Tree, by_dotted_key, env_id, given_settings, preset_name
from onstage_envs.env import ON_JAX
from onstage_envs.physics.settings import ENVS_FOR_A_GPU
from onstage_learner.ranks.torchrun import place_under_torchrun
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import available_cores

MAX_SEEDS = 1000

NOT_WITH_SEEDS = {
    "listen": "--listen",
    "metrics": "--metrics",
    "token": "--token",
    "tls_cert": "--tls-cert",
    "tls_key": "--tls-key",
    "replay": "--replay",
    "peers": "--peer",
}
"""The options that are for one learner's address, and their flags."""


def read_seeds(text: str) -> list[int]:
    """From `0,1,2`, `0-4` or a mix of those."""
    if re.fullmatch(r"[0-9]+", text):  # As many people mean a count by it as mean a seed.
        raise InputError(
            f"--seeds takes a list, as in 0,1,2 or 0-2. For seed {text} alone, write {text}-{text}"
        )
    seeds: list[int] = []
    for part in text.strip("[]").split(","):
        ends = re.fullmatch(r"([0-9]{1,20})(?:-([0-9]{1,20}))?", part.strip())
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise InputError(f"bad --seeds '{text}': write them as 0,1,2 or 0-2")
        seeds += range(int(ends[1]), int(ends[2] or ends[1]) + 1)[: MAX_SEEDS + 1]
    return check_seeds(seeds)


def check_seeds(given: Iterable[int]) -> list[int]:
    try:
        seeds = [operator.index(seed) for seed, _ in zip(given, range(MAX_SEEDS + 1), strict=False)]
    except TypeError:
        raise InputError(
            f"seeds takes whole numbers, such as range(3), not {given!r:.80}"
        ) from None
    if not 1 <= len(seeds) <= MAX_SEEDS:
        raise InputError(f"give from 1 to {MAX_SEEDS:,} seeds")
    for seed in seeds:
        if not 0 <= seed < 2**63:
            raise InputError(f"a seed must be from 0 to 2^63 - 1, not {seed}")
        if seeds.count(seed) > 1:
            raise InputError(f"seed {seed} is given twice")
    return seeds


def refuse_what_is_for_one_run(config: Config, overrides: Tree, options: Options) -> None:
    no_address = "each seed uses its own ports and replay, on this machine"
    reasons = {flag: no_address for key, flag in NOT_WITH_SEEDS.items() if getattr(options, key)}
    if "seed" in (overrides.get("run") or {}):
        reasons["--seed or run.seed"] = "--seeds already sets each run's seed"
    if place_under_torchrun():
        reasons["torchrun"] = "all of its ranks train a single run"
    if config.device.named:
        reasons["a device"] = "its stop keys need the terminal. Train one seed at a time"
    elif config.actor.processes == 0:
        reasons["--actors 0"] = "each seed has its own port, so remote actors can't join"
    if config.pbt.policy_idx is not None or config.pbt.directory:
        reasons["pbt.policy_idx or pbt.directory"] = "the seeds would share one population"
    for name, reason in reasons.items():
        raise InputError(f"--seeds can't go with {name}: {reason}")


def settings_that_matter(what: str, overrides: Tree, options: Options) -> dict[str, Any]:
    """What the user has given that all the seeds of a folder must share, by dotted key."""
    given = by_dotted_key(given_settings(what, overrides))
    given |= {"preset": preset_name(what), "env.id": env_id(what, overrides)}
    given["--checkpoint"] = options.checkpoint and str(options.checkpoint)
    unimportant = {*NO_EFFECT_ON_RESULT, "run.seed", "env.script_state"}
    return {key: file_name(value) for key, value in given.items() if key not in unimportant}


def count_side_by_side(config: Config) -> int:
    """So many that each seed still has the actors, threads and cores that it would have alone."""
    may_take_the_gpu = config.env.choose_backend(max(config.actor.envs, ENVS_FOR_A_GPU)) in ON_JAX
    if config.env.real_time or may_take_the_gpu or is_jax_env(config):
        return 1
    actors = count_actors(config)
    cores = actors * config.actor.threads + count_ranks(config) * count_threads(config, actors)
    cores += bool(config.run.eval_steps)  # The evaluator's.
    return max(1, available_cores() // (cores * count_members(config)))
