"""The `actor` section of the settings, and merging the learner's settings with an actor's own."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from onstage_envs.env import EnvSettings
from onstage_envs.registry import named_code, overlay_env
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import Settings, elsewhere

MAX_PROCESSES = 256

Overrides = Mapping[str, Mapping[str, Any]]
"""The settings on an actor's own command line, by section."""


class ActorSettings(Settings):
    processes: NonNegativeInt | None = Field(
        None,
        le=MAX_PROCESSES,
        description="Number of actor processes that `onstage train` starts. `--actors` also sets "
        "it. `null` chooses a number that suits the machine's cores or GPUs.",
        json_schema_extra=elsewhere("actors", "num_workers", "workers"),
    )
    envs: PositiveInt = Field(
        16,
        le=65536,
        description="Number of envs that each actor steps. Unless you or a preset set it, more "
        "than 4 actors share 64 copies of a Gymnasium env. A new PPO run whose envs step on a GPU "
        "raises it, unless you set it.",
        json_schema_extra=elsewhere("num_envs", "n_envs"),
    )
    threads: PositiveInt = Field(
        1,
        le=256,
        description="Number of CPU threads for each actor. Built-in MuJoCo tasks "
        "use them to step their envs in parallel.",
    )
    step_timeout: PositiveFloat = Field(
        60.0,
        le=1e6,
        description="Seconds that an env step may take before the env counts as hung and its "
        "actor is stopped. Raise it for very slow envs. Time spent compiling does not count.",
    )
    name: str | None = Field(
        None,
        max_length=80,
        coerce_numbers_to_str=True,
        description="Name of the actor in logs and in the run's status. `null` uses the "
        "machine's host name.",
    )


def actor_settings_from(actor_json: str, overrides: Overrides) -> ActorSettings:
    known = ActorSettings.model_fields  # A newer learner may have more.
    ordered = {key: value for key, value in json.loads(actor_json).items() if key in known}
    return ActorSettings.parse("actor", {**ordered, **overrides.get("actor", {})})


def env_settings_from(env_json: str, overrides: Overrides) -> EnvSettings:
    """Raises InputError if the learner's settings name code that `overrides` do not."""
    ordered = json.loads(env_json)
    own = overrides.get("env", {})
    for key, code in named_code(ordered).items():
        if key not in own:
            raise InputError(
                f"the run's env.{key} is '{code}', and an actor imports only code that its own "
                f"command names. Add env.{key}={code} to the actor's command"
            )
    return overlay_env(ordered, own)
