"""The `run` and `curriculum` sections of the settings."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from onstage_protos.runtime.settings import Settings, Share, elsewhere


class RunSettings(Settings):
    seed: NonNegativeInt = Field(
        0,
        lt=2**63,
        description="Random seed for the initial weights and the envs (`--seed`). A run repeats "
        "exactly only with `run.lockstep`.",
    )
    steps: PositiveInt | None = Field(
        2_000_000,
        description="Stop after this many env steps, counted over all resumes (`--steps`). "
        "`null` means no limit.",
        json_schema_extra=elsewhere("total_timesteps", "max_steps"),
    )
    seconds: PositiveFloat | None = Field(
        None,
        description="Stop this many seconds after the command started (`--seconds`). `null` "
        "means no limit.",
    )
    lockstep: bool = Field(
        False,
        description="Make actors wait for each update. The same seed, number of actors and "
        "`run.steps` then give the same weights, if you train on the CPU of the same machine.",
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="The torch device that the learner trains on: `auto`, `cpu`, `cuda` or "
        "`cuda:N`. `auto` uses the first GPU that torch can run on, or else the CPU.",
    )
    threads: PositiveInt | None = Field(
        None,
        le=256,
        description="Number of torch threads in each rank. `null` uses the cores that actors "
        "leave free, at least 1 and at most 4. For images, it raises that number to half the "
        "cores, at most 8.",
    )
    learners: NonNegativeInt | None = Field(
        None,
        le=256,
        description="Number of ranks, the processes that compute gradients (`--learners`). "
        "`null` means one. With 0, training runs in the command's own process, where a debugger "
        "can reach it.",
        json_schema_extra=elsewhere("num_learners", "world_size"),
    )
    replay: Literal["auto", "reverb", "embedded"] = Field(
        "auto",
        description="Where replay keeps snippets: `reverb` (a Reverb server) or `embedded` (the "
        "learner's own memory). `auto` uses Reverb on x86-64 Linux, and `embedded` elsewhere. It "
        "is unrelated to `--replay`.",
    )
    checkpoint_seconds: PositiveFloat = Field(
        30.0, description="Seconds between checkpoints. A run also saves when it stops."
    )
    keep_checkpoints: int = Field(
        3,
        ge=2,
        description="Number of recent checkpoints to keep, at least 2. `best.safetensors` is "
        "kept as well.",
    )
    eval_steps: PositiveInt | None = Field(
        None,
        description="Env steps between evaluations during training. The evaluations choose the "
        "best checkpoint. `null` turns them off.",
        json_schema_extra=elsewhere("eval_freq", "eval_interval", "evaluation_interval"),
    )
    eval_episodes: PositiveInt | None = Field(
        None,
        le=1_000_000,
        description="Number of episodes in each evaluation during training. `null` uses the "
        "default of `onstage eval`, which is 10 for most envs.",
        json_schema_extra=elsewhere("n_eval_episodes", "evaluation_duration"),
    )
    stop_at_return: float | None = Field(
        None,
        description="Stop when the mean return reaches this value. The mean is that of an "
        "evaluation if `run.eval_steps` is set, or else of the last 100 training episodes. `null` "
        "sets no target.",
        json_schema_extra=elsewhere("reward_threshold", "score_to_win"),
    )


class CurriculumSettings(Settings):
    name: Literal["none", "learnability", "accel", "uniform", "easy"] = Field(
        "none",
        description="How training levels are chosen: `none` (the env chooses), `learnability`, "
        "`accel`, `uniform` or `easy`.",
    )
    uniform: Share = Field(
        0.1,
        description="With `learnability`, the fraction of levels that are drawn uniformly "
        "instead of chosen for their learnability.",
    )
    visit_steps: PositiveInt | None = Field(
        None,
        le=1_000_000,
        description="Steps that an env plays on a level before it gets a new level. `null` means "
        "one episode. With `accel` or in the arena, `null` means the env's time limit.",
    )
    easy: Share = Field(
        0.3,
        description="Difficulty range of new levels with `easy` and `accel`. 0 gives only the "
        "easiest level, and 1 gives uniform levels.",
    )
    capacity: PositiveInt = Field(
        4000,
        le=100_000,
        description="With `accel`, the number of highest-scoring levels kept in the buffer. It "
        "should be at least `actor.envs`.",
    )
    replay: Share = Field(
        0.8,
        description="With `accel`, the probability of replaying a level from the buffer instead "
        "of trying a new level.",
    )
    temperature: float = Field(
        0.3,
        ge=0.01,
        description="With `accel`, the temperature for choosing levels to replay. The level with "
        "the r-th highest score has weight r^(-1 / temperature), so lower values favour the top "
        "levels.",
    )
    staleness: Share = Field(
        0.3,
        description="With `accel`, the fraction of replayed levels that are chosen by the time "
        "since they were last played, instead of by score.",
    )
    mutations: NonNegativeInt = Field(
        2,
        description="With `accel`, each replayed level also produces a mutated copy, in which "
        "this many level parameters change. 0 produces no copies.",
    )
    mutation_size: Share = Field(
        0.1,
        description="With `accel`, how far a mutation moves a level parameter up or down. "
        "Parameters range from 0 to 1.",
    )
    train_on: Literal["replayed", "all"] = Field(
        "replayed",
        description="With `accel`, the levels whose steps train the policy: `replayed` or `all`. "
        "With `replayed`, new and mutated levels are only scored.",
    )

    @model_validator(mode="after")
    def _something_trains(self) -> Self:
        if self.name == "accel" and self.train_on == "replayed" and not self.replay:
            raise ValueError(
                "with curriculum.replay=0 nothing would train, because accel trains only on "
                "replayed levels. Raise curriculum.replay, or set curriculum.train_on=all"
            )
        return self
