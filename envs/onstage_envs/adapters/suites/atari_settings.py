"""The `env` section for a game of the Arcade Learning Environment."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from onstage_envs.adapters.factories import FactorySettings, find_factory
from onstage_envs.env import Env
from onstage_envs.registry import find_builder
from onstage_protos.runtime.settings import elsewhere

_NOT_WITH_PREPROCESSING = ("frameskip", "obs_type", "continuous", "sound_obs")


class AtariSettings(FactorySettings):
    preprocess: bool = Field(
        True,
        description="Whether to apply the standard Atari preprocessing. `false` gives the env as "
        "Gymnasium makes it, and so does `env.kwargs.obs_type=ram`.",
    )
    frame_size: int = Field(
        84,
        ge=8,
        le=160,
        description="Height and width of the grayscale frames, in pixels, from 8 to 160.",
        json_schema_extra=elsewhere("screen_size", "img_height", "img_width"),
    )
    frame_stack: int = Field(
        4,
        ge=1,
        le=32,
        description="Number of frames stacked in an observation, oldest first.",
        json_schema_extra=elsewhere("n_stack", "stack_num", "stack_size"),
    )
    frame_skip: int = Field(
        4,
        ge=1,
        le=60,
        description="Number of emulator frames for which each action is held. The last two frames "
        "are max-pooled.",
        json_schema_extra=elsewhere("frameskip"),
    )
    noop_max: NonNegativeInt | None = Field(
        None,
        le=1000,
        description="Maximum number of no-op frames at the start of a game. The number is random "
        "for each game. `null` means 30, or 0 if the env has sticky actions.",
    )
    fire_reset: bool = Field(
        True,
        description="Whether to press FIRE at the start of each game and each life, in games that "
        "have that action. The policy then can't stall by never serving.",
    )
    episodic_life: bool = Field(
        True,
        description="Whether losing a life ends the episode in training. Reported returns still "
        "cover whole games. It is always off in evaluation.",
        json_schema_extra=elsewhere("terminal_on_life_loss"),
    )
    clip_rewards: bool = Field(
        True,
        description="Whether to clip rewards to -1, 0 or 1 in training. Reported returns are "
        "still raw scores. It is always off in evaluation.",
        json_schema_extra=elsewhere("clip_reward", "reward_clipping"),
    )

    @model_validator(mode="after")
    def _kwargs_fit(self) -> Self:
        for key in _NOT_WITH_PREPROCESSING:
            if self.is_preprocessed and self.kwargs.get(key):
                instead = "env.frame_skip, or " if key == "frameskip" else ""
                raise ValueError(
                    f"env.kwargs.{key} can't be used with Atari's preprocessing. Set "
                    f"{instead}env.preprocess=false for the raw env"
                )
        return self

    @property
    def is_preprocessed(self) -> bool:
        return self.preprocess and self.kwargs.get("obs_type") != "ram"

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        whole_games = {"episodic_life": False, "clip_rewards": False}
        return super().for_evaluation(given).model_copy(update=whole_games)

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        if not (self.is_preprocessed and self._names_ales_env()):
            return super().build(count, threads, render)
        self.check()
        return self.with_history(find_builder("atari")(self, count, render))

    def _names_ales_env(self) -> bool:
        """A user may have registered a game of their own under an id such as `Pong-v0`."""
        import gymnasium

        find_factory(self.id)
        spec = gymnasium.registry.get(self.id.rpartition(":")[2])
        return spec is not None and str(spec.entry_point).startswith("ale_py")
