"""Turns off a vector env's running normalizers, whose statistics would be lost with the actor.

The policy has a normalizer of its own, which is saved, and the learner scales returns itself.
"""

from typing import Any

from gymnasium.vector import VectorObservationWrapper
from gymnasium.wrappers import vector

from onstage_envs.adapters.single.wrapper_chain import NORMALIZER_REMEDY
from onstage_envs.adapters.vector.apis import VectorApi, wrappers_of
from onstage_envs.adapters.vector.copies import is_a
from onstage_protos.runtime.errors import InputError

_SCALE_INVARIANT = (vector.FlattenObservation, vector.ReshapeObservation)


def bypass_normalizers(env_id: str, api: VectorApi) -> bool:
    """Returns whether one of observations was turned off. A frozen one is part of the env."""
    if bypassed := api.copies.adjust(env_id):
        api.take_copies_space()
    bypassed = _bypass_gymnasiums(api.env, bypassed)
    return _bypass_vec_normalize(api.env) or bypassed


def _bypass_gymnasiums(env: Any, bypassed: bool) -> bool:
    """`bypassed` says whether one has been, further in."""
    for wrapper in reversed(wrappers_of(env)):
        normalizes = isinstance(wrapper, vector.NormalizeObservation | vector.NormalizeReward)
        if normalizes and wrapper.update_running_mean:
            wrapper.step, wrapper.reset = _passing_on(wrapper)
            if isinstance(wrapper, vector.NormalizeObservation):
                bypassed = True
                raw_space: Any = wrapper.env.single_observation_space
                wrapper.single_observation_space = raw_space
        elif bypassed and _may_depend_on_scale(wrapper):
            raise InputError(
                f"it has {type(wrapper).__name__} around NormalizeObservation, {NORMALIZER_REMEDY}"
            )
    return bypassed


def _passing_on(wrapper: Any) -> tuple[Any, Any]:
    """They look `wrapper.env` up each time, since an EnvPool is replaced when it is seeded."""
    return lambda action: wrapper.env.step(action), lambda **given: wrapper.env.reset(**given)


def _may_depend_on_scale(wrapper: Any) -> bool:
    return isinstance(wrapper, VectorObservationWrapper) and type(wrapper) not in _SCALE_INVARIANT


def _bypass_vec_normalize(env: Any) -> bool:
    bypassed = False
    while "venv" in vars(env):
        if is_a(env, "VecNormalize") and env.training:
            bypassed |= env.norm_obs
            env.norm_obs = env.norm_reward = False
            env.observation_space = env.venv.observation_space
        env = env.venv
    return bypassed
