"""Appends the last few actions to the observation, so that a policy can allow for delay."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from onstage_envs.env import Env, EnvSettings, Step
from onstage_protos.data.levels import Levels, Visit
from onstage_protos.data.observations import Observations, Parts, flat_dtype, flatten
from onstage_protos.data.spaces import ActionMap, Array, Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError


class HistorySettings(EnvSettings):
    action_history: int = Field(
        0,
        ge=0,
        le=100,
        description="Number of past actions to append to the observation, newest first, so that "
        "the policy can allow for delay. Above 0, the policy's observation becomes "
        "one flat Box.",
    )

    def with_history(self, env: Env) -> Env:
        return _WithHistory(env, self.action_history) if self.action_history else env


def with_history(spec: EnvSpec, count: int) -> EnvSpec:
    """The spec with `count` past actions appended to the policy's flat observation.

    The actions are newest first, in the policy's own output scale, and zero after a reset.
    """
    if not count:
        return spec
    if spec.agents:
        raise InputError(
            "env.action_history is for one agent, and the env has several. Set it to 0"
        )
    size = spec.observations["policy"].size + count * spec.action.elements
    flat = Space(kind="box", shape=(size,), dtype=flat_dtype(spec.parts("policy")))
    observations = spec.observations | {"policy": flat}
    controller = spec.controller | {"action_history": count}
    return spec.model_copy(update={"observations": observations, "controller": controller})


def append_history(parts: Parts, obs: Observations, history: Array) -> Observations:
    """`obs` as `with_history` has it, where `parts` are those of the policy's own observation."""
    others = {name: values for name, values in obs.items() if name not in parts}
    return others | {"policy": np.concatenate([flatten(parts, obs), history], axis=-1)}


class _WithHistory(Env):
    def __init__(self, env: Env, count: int) -> None:
        self.spec, self.count, self.backend = with_history(env.spec, count), env.count, env.backend
        self.episode_length, self.steps_per_second = env.episode_length, env.steps_per_second
        self.is_vector, self.pauses_to_reset = env.is_vector, env.pauses_to_reset
        self._env, self._map = env, ActionMap(env.spec.action)
        self._parts = env.spec.parts("policy")
        self._history = np.zeros((env.count, count * env.spec.action.elements), np.float32)
        self._ended = np.zeros(env.count, bool)

    def _show(self, obs: Observations) -> Observations:
        return append_history(self._parts, obs, self._history)

    def reset(self, seed: int) -> Observations:
        self._history[:] = 0
        return self._show(self._env.reset(seed))

    def step(self, action: Array) -> Step:
        paused = self._env.is_paused
        step, newest = self._env.step(action), self._map.inverse(action.reshape(self.count, -1))
        if paused:
            self._history[self._ended] = 0
        else:
            self._history[:] = np.hstack([newest, self._history[:, : -newest.shape[1]]])
            self._history[~np.asarray(step.valid)] = 0
        self._ended = np.asarray(step.terminated | step.truncated | ~step.valid)
        return step._replace(obs=self._show(step.obs))

    @property
    def is_paused(self) -> bool:
        return self._env.is_paused

    @property
    def mask_origin(self) -> str | None:
        return self._env.mask_origin

    def stagger(self) -> None:
        self._env.stagger()

    @property
    def level_slots(self) -> int:
        return self._env.level_slots

    def set_levels(self, levels: Levels) -> None:
        self._env.set_levels(levels)

    def follow_levels(self, next_level: Callable[[int], Visit]) -> bool:
        return self._env.follow_levels(next_level)

    def watch(self, address: str) -> set[str]:
        return self._env.watch(address)

    def render(self) -> Array:
        return self._env.render()

    def on_progress(self, callback: Callable[[], None]) -> None:
        self._env.on_progress(callback)

    def close(self) -> None:
        self._env.close()
