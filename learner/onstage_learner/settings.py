"""The `run` section of the settings."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from onstage_protos.settings import Settings, elsewhere


class RunSettings(Settings):
    seed: NonNegativeInt = Field(0, lt=2**63, description="Seeds weights and envs (--seed).")
    steps: PositiveInt | None = Field(
        2_000_000,
        description="Stop at this many env steps in all (--steps). null for no limit.",
        json_schema_extra=elsewhere("total_timesteps", "max_steps"),
    )
    seconds: PositiveFloat | None = Field(
        None, description="Stop this long after the command began (--seconds). null for no limit."
    )
    lockstep: bool = Field(
        False, description="Actors wait for each update, so that one seed gives one result."
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="auto, cpu, cuda or cuda:N. auto takes CUDA when there is one.",
    )
    threads: PositiveInt | None = Field(
        None, le=256, description="Threads for torch. null takes the spare cores, up to 4."
    )
    checkpoint_seconds: PositiveFloat = Field(30.0, description="Time between checkpoints.")
    keep_checkpoints: int = Field(3, ge=2, description="Checkpoints kept, besides the best.")
