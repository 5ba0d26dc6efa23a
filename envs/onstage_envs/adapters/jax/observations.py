"""Divides a JAX env's observation among the policy, the critic and the action mask."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.jax.single import SingleEnv
from onstage_envs.adapters.observation_buffers import keeps_order
from onstage_protos.data.observations import Observations, parts_of
from onstage_protos.data.spaces import Array, Path, Space, pick
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import InputError

_PRIVILEGED = "privileged"
"""Keys that begin so are for the critic alone, as Playground's `privileged_state` is."""


class ObservationLayout:
    """Made from an example of the observation, which needs only shapes and dtypes.

    The shapes are the example's, because some of Gymnax's declared spaces are wrong.
    """

    def __init__(self, env: SingleEnv, example: Any, settings: FactorySettings) -> None:
        self._env = env
        self._leave_out = set(settings.leave_out)
        self._names_seen: list[str] = []
        groups = _groups(example)
        policy_path, seen = groups["policy"]
        has_mask = isinstance(seen, Mapping) and ACTION_MASK in seen
        masked = has_mask and bool(env.action.choices) and settings.action_mask is not False
        if settings.action_mask and not masked:
            raise InputError(
                f"env.action_mask needs discrete actions, and a Dict observation with {ACTION_MASK}"
            )

        spaces = {group: self._space(value, path) for group, (path, value) in groups.items()}
        if unknown := self._leave_out.difference(self._names_seen):
            raise InputError(
                f"env.leave_out has '{min(unknown)}'. The observation's parts are "
                f"{', '.join(self._names_seen) or 'none, since it is not a Dict':.500}"
            )
        kept = {group: space for group, space in spaces.items() if space.size or group == "policy"}
        self.spec = EnvSpec(observations=kept, action=env.action, masked=masked)
        self._paths: dict[str, Path] = {}
        for group, space in kept.items():
            for name, (path, _) in zip(parts_of(space, group), space.leaves(), strict=True):
                self._paths[name] = (*groups[group][0], *path)
        self._mask_path = (*policy_path, ACTION_MASK) if masked else None
        if masked and np.prod(seen[ACTION_MASK].shape) != sum(env.action.choices):
            raise InputError(
                f"its {ACTION_MASK} has the shape {seen[ACTION_MASK].shape}, and a mask for "
                f"{env.action} has {sum(env.action.choices)} values"
            )

    def parts(self, obs: Any) -> Observations:
        """One env's observation, as the spec's parts."""
        spaces = self.spec.parts()
        parts = {}
        for name, path in self._paths.items():
            values, shape = jnp.asarray(pick(obs, path), spaces[name].dtype), spaces[name].shape
            if not keeps_order(values.shape, shape):
                raise InputError(
                    f"the env gave an observation of shape {list(values.shape)}, after one of "
                    f"shape {list(shape)}"
                )
            parts[name] = values.reshape(shape)
        if self._mask_path:
            parts[ACTION_MASK] = self._mask(pick(obs, self._mask_path))
        return parts

    def _mask(self, given: Array) -> Array:
        """An element with no allowed value, as at an episode's end, may take any."""
        ends = np.cumsum(self.spec.action.choices)[:-1]
        values = jnp.ravel(given)
        # Compiled code can't refuse a mask that is meant to be added to logits, so it reads it.
        each_element = jnp.split(jnp.where((values < 0).any(), values >= 0, values != 0), ends)
        return jnp.concatenate([allowed | ~allowed.any() for allowed in each_element])

    def _space(self, example: Any, path: Path) -> Space:
        if isinstance(example, Mapping):
            names = {key: ".".join(map(str, (*path, key))) for key in example}
            self._names_seen += names.values()
            keys = tuple(key for key in example if names[key] not in self._leave_out)
            parts = tuple(self._space(example[key], (*path, key)) for key in keys)
            return Space(kind="dict", keys=keys, parts=parts)
        if isinstance(example, tuple | list):
            parts = tuple(self._space(part, (*path, i)) for i, part in enumerate(example))
            return Space(kind="tuple", keys=tuple(range(len(parts))), parts=parts)
        if not hasattr(example, "dtype"):
            raise InputError(
                f"its observation holds a {type(example).__name__}. Use arrays, dicts and tuples"
            )
        dtype = example.dtype.name
        declared = self._env.declared_space(path)
        if declared and declared.shape == example.shape:
            return declared.model_copy(update={"dtype": dtype})
        if dtype == "uint8":
            return Space(kind="box", shape=example.shape, dtype=dtype, least=(0,), greatest=(255,))
        return Space(kind="box", shape=example.shape, dtype=dtype)


def _groups(obs: Any) -> dict[str, tuple[Path, Any]]:
    """What each group holds, and the keys that lead there."""
    if not isinstance(obs, Mapping):
        return {"policy": ((), obs)}
    if obs.keys() == {"policy", "critic"}:
        return {group: ((group,), value) for group, value in obs.items()}
    privileged = {key: obs[key] for key in obs if str(key).startswith(_PRIVILEGED)}
    others = {key: obs[key] for key in obs if key not in privileged}
    return {"policy": ((), others), "critic": ((), privileged)}
