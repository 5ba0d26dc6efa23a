"""The `run` and `curriculum` sections of the settings."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from onstage_protos.runtime.settings import Settings, Share, elsewhere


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
        description="auto, cpu, cuda or cuda:N. auto takes the first GPU that torch can run on.",
    )
    threads: PositiveInt | None = Field(
        None, le=256, description="Threads for torch. null takes the spare cores, up to 4."
    )
    learners: NonNegativeInt | None = Field(
        None,
        le=256,
        description="Ranks that train the policy together (--learners). null is 1. With 0 the "
        "command's own process trains, as a debugger needs.",
        json_schema_extra=elsewhere("num_learners", "world_size"),
    )
    replay: Literal["auto", "reverb", "embedded"] = Field(
        "auto", description="Where snippets are held. auto: Reverb on x86-64 Linux, else embedded."
    )
    checkpoint_seconds: PositiveFloat = Field(30.0, description="Time between checkpoints.")
    keep_checkpoints: int = Field(
        3, ge=2, description="Checkpoints kept, besides the best. At least 2."
    )
    eval_steps: PositiveInt | None = Field(
        None,
        description="Env steps between evaluations, which choose the best checkpoint. null: none.",
        json_schema_extra=elsewhere("eval_freq", "eval_interval", "evaluation_interval"),
    )
    eval_episodes: PositiveInt | None = Field(
        None,
        le=1_000_000,
        description="Episodes in each evaluation. null: as in `onstage eval`, which is mostly 10.",
        json_schema_extra=elsewhere("n_eval_episodes", "evaluation_duration"),
    )
    stop_at_return: float | None = Field(
        None,
        description="Stop at this mean return: of an evaluation, or else of 100 training episodes.",
        json_schema_extra=elsewhere("reward_threshold", "score_to_win"),
    )


class CurriculumSettings(Settings):
    name: Literal["none", "learnability", "accel", "uniform", "easy"] = Field(
        "none",
        description="Who chooses levels: none (the env), learnability, accel, uniform or easy.",
    )
    uniform: Share = Field(0.1, description="The share of learnability's levels that are uniform.")
    visit_steps: PositiveInt | None = Field(
        None, le=1_000_000, description="Steps on a level. null: an episode, or the time limit."
    )
    easy: Share = Field(0.3, description="Scales easy levels: 0 is the easiest, and 1 uniform.")
    capacity: PositiveInt = Field(4000, le=100_000, description="Levels that accel keeps.")
    replay: Share = Field(0.8, description="The chance of replaying one, and not trying a new one.")
    temperature: float = Field(0.3, ge=0.01, description="Rank r has the weight r^(-1 / this).")
    staleness: Share = Field(0.3, description="The share of replays that go by age instead.")
    mutations: NonNegativeInt = Field(
        2, description="Numbers changed in a replay's child. 0: no child."
    )
    mutation_size: Share = Field(0.1, description="How far each goes up or down.")
    train_on: Literal["replayed", "all"] = Field(
        "replayed",
        description="Which of accel's levels train the policy. The rest are only scored.",
    )

    @model_validator(mode="after")
    def _something_trains(self) -> Self:
        if self.name == "accel" and self.train_on == "replayed" and not self.replay:
            raise ValueError(
                "with curriculum.replay=0 nothing would train. Set curriculum.train_on=all"
            )
        return self
