"""The `actor` section of the settings."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from onstage_protos.runtime.settings import Settings, elsewhere


class ActorSettings(Settings):
    processes: NonNegativeInt | None = Field(
        None,
        le=256,
        description="Actors that `train` starts (--actors). null sizes it to the cores.",
        json_schema_extra=elsewhere("actors", "num_workers", "workers"),
    )
    envs: PositiveInt = Field(
        16,
        le=65536,
        description="Envs that each actor steps together.",
        json_schema_extra=elsewhere("num_envs", "n_envs"),
    )
    threads: PositiveInt = Field(1, le=256, description="Threads per actor, for built-in physics.")
    step_timeout: PositiveFloat = Field(
        60.0,
        le=1e6,
        description="Seconds after which an env that has not returned from a step counts as hung.",
    )
    name: str | None = Field(
        None,
        max_length=80,
        coerce_numbers_to_str=True,
        description="Shown in logs and the status. null is the host's name.",
    )
