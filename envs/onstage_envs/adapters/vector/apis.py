"""One interface to the vector envs of Gymnasium, EnvPool and Stable-Baselines3."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, create_empty_array

from onstage_envs.adapters.reading.action_masks import mask_in_info
from onstage_envs.adapters.reading.mask_attributes import (
    ACTION_MASKS,
    MASK_NAMES,
    MaskReader,
    find_reader,
)
from onstage_envs.adapters.single.wrapper_chain import layers_of
from onstage_envs.adapters.vector.copies import Method, copies_of, is_a
from onstage_envs.adapters.vector.scores import PoolScores
from onstage_protos.data.nested_actions import to_nested
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.errors import InputError


class Stepped(NamedTuple):
    obs: Any
    """A batch. Where `final_obs` has an env, this is the first of that env's next episode."""
    reward: Array
    terminated: Array
    truncated: Array
    info_of: Callable[[int], Mapping[str, Any]]
    """One env's info from this step, and not from a reset that came with it."""
    final_obs: Mapping[int, Any]
    """The last observation of each env that has ended and been reset in this step."""
    final_masks: Mapping[int, Any] = MappingProxyType({})
    """What `action_masks()` gave for those envs, if it could be called before their reset."""


class VectorApi(ABC):
    """A vector env, and one copy's spaces.

    Attributes:
        resets_at_once: whether an env is reset in the step that ends its episode, not in the next.
    """

    action_space: gymnasium.Space[Any]
    resets_at_once: bool

    def __init__(self, env: Any) -> None:
        self.env = env
        self.copies = copies_of(self._own_layers()[-1])
        self.read_masks: Method | None = None
        """Set it to have `Stepped.final_masks`."""

    def layers(self) -> list[Any]:
        """The vector env with its wrappers, and those of its first copy if that is at hand."""
        own, first = self._own_layers(), self.copies.first
        return own if first is None else [*own, *layers_of(first)]

    def first_copys_method(self, name: str) -> Method | None:
        """Or else the vector env's own."""
        own = (getattr(layer, name) for layer in self._own_layers() if hasattr(layer, name))
        return self.copies.first_method(name) or next(own, None)

    def find_masks(self, name: str) -> MaskReader | None:
        """The vector env's own method or attribute of that name, or its copies'."""
        return find_reader(self._own_layers(), name) or self.copies.find_masks(name)

    def close(self) -> None:
        if not self.copies.end_if_out_of_step():
            self.env.close()

    @property
    @abstractmethod
    def observation_space(self) -> gymnasium.Space[Any]: ...

    @abstractmethod
    def inner_observation_space(self) -> gymnasium.Space[Any]:
        """One copy's, from inside the wrappers of the vector env."""

    @abstractmethod
    def take_copies_space(self) -> None:
        """Follows a change in the observation space of copies that are in this process."""

    @abstractmethod
    def masks_in_infos(self) -> Any:
        """Each env's, to go with the newest observations. None for one that gave none, or all."""

    @abstractmethod
    def _own_layers(self) -> list[Any]:
        """Outermost first."""

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """Returns a batch of observations. Env i gets the seed `seed + i`."""

    def own_actions(self, space: Space, flat: Array) -> Any:
        """What `step` takes. A Dict or Tuple has a batch in each part."""
        return to_nested(space, flat)

    @abstractmethod
    def step(self, action: Array) -> Stepped: ...

    @abstractmethod
    def frame(self) -> Any:
        """The first env's picture."""


class _Gymnasium(VectorApi):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.action_space = env.single_action_space
        # The attribute comes first, since vector envs of one class may share their metadata.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        self.resets_at_once = self._mode != AutoresetMode.NEXT_STEP

    def reset(self, seed: int) -> Any:
        obs, self._info = self.env.reset(seed=seed)
        return obs

    def step(self, action: Array) -> Stepped:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._info, final_obs, final_masks = info, {}, {}
        if self.resets_at_once and (ended := np.logical_or(terminated, truncated)).any():
            indices = np.flatnonzero(ended).tolist()
            if self._mode == AutoresetMode.DISABLED:
                final_obs = {i: copy_of_row(obs, i) for i in indices}
                # The reset may write over the arrays that the step returned.
                reward, terminated, truncated = map(np.array, (reward, terminated, truncated))
                if self.read_masks:
                    masks = self.read_masks()
                    final_masks = {i: copy.deepcopy(masks[i]) for i in indices}
                obs = self._reset_only(ended)
            else:
                final_obs = {i: _final(_info_of(info, i), "final_obs") for i in indices}
        info_of = partial(_step_info, info)
        return Stepped(obs, reward, terminated, truncated, info_of, final_obs, final_masks)

    def _reset_only(self, ended: Array) -> Any:
        before = self._info
        had_masks = self.masks_in_infos() is not None
        obs, after = self.env.reset(options={"reset_mask": ended})
        self._info = after
        if had_masks:  # The reset's info has nothing of the envs that go on.
            self._info = [_info_of(after if end else before, i) for i, end in enumerate(ended)]
        return obs

    def masks_in_infos(self) -> Any:
        if isinstance(self._info, list):
            return _masks_in(self._info)
        key = ACTION_MASK if ACTION_MASK in self._info else ACTION_MASKS
        masks, given = self._info.get(key), self._info.get(f"_{key}")
        if isinstance(masks, Mapping):
            masks = [_info_of(masks, i) for i in range(self.env.num_envs)]
        if masks is None or given is None or np.all(given):
            return masks
        return [mask if is_given else None for mask, is_given in zip(masks, given, strict=True)]

    def _own_layers(self) -> list[Any]:
        return [*wrappers_of(self.env), _innermost(self.env)]

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self.env.single_observation_space

    def inner_observation_space(self) -> gymnasium.Space[Any]:
        return _innermost(self.env).single_observation_space

    def take_copies_space(self) -> None:
        if isinstance(inner := _innermost(self.env), SyncVectorEnv):
            inner.single_observation_space = space = inner.envs[0].observation_space
            inner.observation_space = batch_space(space, inner.num_envs)
            inner._observations = create_empty_array(space, inner.num_envs)

    def frame(self) -> Any:
        frames = self.env.render()
        return None if frames is None else frames[0]


class _EnvPool(_Gymnasium):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        config = _innermost(env).config
        if config["batch_size"] not in (0, config["num_envs"]):
            raise InputError("it is an asynchronous EnvPool. Leave out its batch_size")

    def reset(self, seed: int) -> Any:
        """A pool takes seeds only as it is made, and by default every actor's would be alike."""
        old = _innermost(self.env)
        config = old.spec.config._replace(seed=seed, env_seed=[])
        new = type(old)(type(old.spec)(config))
        vars(new).update(vars(old) | vars(new))  # Such as the render mode, which is set afterwards.
        if wrappers := wrappers_of(self.env):
            wrappers[-1].env = new
        else:
            self.env = new
        old.close()
        is_atari = "reward_clip" in new.config
        self._scores = PoolScores(new.config) if is_atari else None
        obs, self._info = self.env.reset()
        return obs

    def step(self, action: Array) -> Stepped:
        stepped = super().step(action)
        if not self._scores:
            return stepped
        scores = self._scores.add(self._info)
        return stepped._replace(info_of=lambda i: {**stepped.info_of(i), **_info_of(scores, i)})


class _StableBaselines(VectorApi):
    resets_at_once = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.action_space = env.action_space

    def reset(self, seed: int) -> Any:
        self.env.seed(seed)
        obs = self.env.reset()
        self._infos = [self._reset_info(i) for i in range(self.env.num_envs)]
        return obs

    def own_actions(self, space: Space, flat: Array) -> Any:
        return [to_nested(space, row) for row in flat] if space.nested else flat

    def step(self, action: Array) -> Stepped:
        obs, reward, ended, infos = self.env.step(action)
        truncated, final_obs = np.zeros(len(ended), bool), {}
        self._infos = list(infos)
        for i in np.flatnonzero(ended).tolist():
            truncated[i] = infos[i].get("TimeLimit.truncated", False)
            final_obs[i] = _final(infos[i], "terminal_observation")
            self._infos[i] = self._reset_info(i)
        terminated = np.logical_and(ended, ~truncated)
        return Stepped(obs, reward, terminated, truncated, infos.__getitem__, final_obs)

    def masks_in_infos(self) -> Any:
        return _masks_in(self._infos)

    def _own_layers(self) -> list[Any]:
        chain = [self.env]
        while "venv" in vars(chain[-1]):
            chain.append(chain[-1].venv)
        return chain

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self.env.observation_space

    def inner_observation_space(self) -> gymnasium.Space[Any]:
        return self._own_layers()[-1].observation_space

    def take_copies_space(self) -> None:
        layers = self._own_layers()
        inner, old = layers[-1], layers[-1].observation_space
        space = inner.envs[0].observation_space
        if is_a(inner, "DummyVecEnv") and isinstance(space, gymnasium.spaces.Box):
            inner.buf_obs[None] = create_empty_array(space, inner.num_envs)
            for layer in layers:
                if layer.observation_space is old:
                    layer.observation_space = space

    def _reset_info(self, index: int) -> Any:
        """A VecEnv of one's own may keep none."""
        infos = getattr(self._own_layers()[-1], "reset_infos", None)
        return infos[index] if infos else {}

    def frame(self) -> Any:
        return self.env.get_images()[0]


def find_api(env: Any) -> type[VectorApi] | None:
    """None for an env that is no vector env. Neither EnvPool nor Stable-Baselines3 is imported."""
    if hasattr(_innermost(env), "all_env_ids") and hasattr(env, "single_action_space"):
        return _EnvPool
    if isinstance(env, VectorEnv):
        return _Gymnasium
    return _StableBaselines if is_a(env, "VecEnv") else None


def wrappers_of(env: Any) -> list[Any]:
    """Gymnasium's wrappers around a vector env, outermost first."""
    chain = []
    while isinstance(env, VectorWrapper):
        chain.append(env)
        env = env.env
    return chain


def _innermost(env: Any) -> Any:
    wrappers = wrappers_of(env)
    return wrappers[-1].env if wrappers else env


def _masks_in(infos: list[Any]) -> list[Any] | None:
    masks = [mask_in_info(info) for info in infos]
    return masks if any(mask is not None for mask in masks) else None


def _final(info: Mapping[str, Any], key: str) -> Any:
    if info.get(key) is None:
        raise InputError(
            f"the vector env reset a copy without giving its last observation in info['{key}'], "
            "which Onstage needs to bootstrap the value"
        )
    return info[key]


def copy_of_row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: copy_of_row(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(copy_of_row(part, index) for part in batch)
    return np.array(batch[index])


def _info_of(info: Any, index: int) -> dict[str, Any]:
    """From Gymnasium's form, in which a key has an array, and `_key` says which envs gave it."""
    if isinstance(info, list):  # As DictInfoToList gives it.
        return info[index]
    own = {}
    for key, values in info.items():
        given = info.get(f"_{key}")
        if str(key).startswith("_") or (given is not None and not given[index]):
            continue
        if isinstance(values, Mapping):
            own[key] = _info_of(values, index)
        elif getattr(values, "shape", ()) and index < len(values):
            own[key] = values[index]
    return own


def _step_info(info: Any, index: int) -> dict[str, Any]:
    own = _info_of(info, index)
    if "final_info" in own:  # The mask beside it is the next episode's.
        return own | dict.fromkeys(MASK_NAMES) | own["final_info"]
    return own
