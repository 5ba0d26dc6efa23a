"""One interface to the vector envs of Gymnasium, EnvPool and Stable-Baselines3."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from onstage_envs.adapters.reading.action_masks import MASKS_METHOD, mask_in_info
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, layers_of
from onstage_protos.data.nested_actions import to_nested
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.errors import InputError

Method = Callable[..., Any]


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

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    resets_at_once: bool

    def __init__(self, env: Any) -> None:
        self.env = env
        self._masks_method: Method | None = None

    def layers(self) -> list[Any]:
        """The vector env with its wrappers, and those of its first copy if that is at hand."""
        own = self._own_layers()
        first = self._first_copy()
        return own if first is None else [*own, *layers_of(first)]

    def _first_copy(self) -> AnyEnv | None:
        copies = vars(self._own_layers()[-1]).get("envs")
        has_copies = isinstance(copies, list) and isinstance(copies[0], gymnasium.Env)
        return copies[0] if copies and has_copies else None

    def _own_method(self, name: str) -> Method | None:
        owners = [layer for layer in self._own_layers() if hasattr(layer, name)]
        return getattr(owners[0], name) if owners else None

    def first_copys_method(self, name: str) -> Method | None:
        """Or else the vector env's own."""
        if (first := self._first_copy()) is not None and first.has_wrapper_attr(name):
            return first.get_wrapper_attr(name)
        if of_all := self._copies_method(name):
            return lambda *arguments: of_all(*arguments)[0]
        return self._own_method(name)

    def find_masks_method(self) -> bool:
        """Whether the vector env or its copies have `action_masks()`."""
        self._masks_method = self._own_method(MASKS_METHOD) or self._copies_method(MASKS_METHOD)
        return self._masks_method is not None

    def call_masks_method(self) -> Any:
        assert self._masks_method is not None
        return self._masks_method()

    @abstractmethod
    def masks_in_infos(self) -> Any:
        """Each env's, to go with the newest observations. None for one that gave none, or all."""

    @abstractmethod
    def _own_layers(self) -> list[Any]:
        """Outermost first."""

    @abstractmethod
    def _copies_method(self, name: str) -> Method | None:
        """What calls that method of every copy, if they have it."""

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
        self.observation_space = env.single_observation_space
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
                if self._masks_method:
                    masks = self._masks_method()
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
        masks, given = self._info.get(ACTION_MASK), self._info.get(f"_{ACTION_MASK}")
        if isinstance(masks, Mapping):
            masks = [_info_of(masks, i) for i in range(self.env.num_envs)]
        if masks is None or given is None or np.all(given):
            return masks
        return [mask if is_given else None for mask, is_given in zip(masks, given, strict=True)]

    def _own_layers(self) -> list[Any]:
        return [*wrappers_of(self.env), _innermost(self.env)]

    def _copies_method(self, name: str) -> Method | None:
        inner = _innermost(self.env)
        has_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        if has_copies and all(inner.call("has_wrapper_attr", name)):
            return partial(inner.call, name)
        return None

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
        obs, self._info = self.env.reset()
        return obs


class _StableBaselines(VectorApi):
    resets_at_once = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space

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

    def _copies_method(self, name: str) -> Method | None:
        inner = self._own_layers()[-1]
        has_copies = _is_a(inner, "DummyVecEnv") or _is_a(inner, "SubprocVecEnv")
        return partial(inner.env_method, name) if has_copies and inner.has_attr(name) else None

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
    return _StableBaselines if _is_a(env, "VecEnv") else None


def _is_a(env: Any, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in type(env).__mro__)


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
        raise InputError(f"a vector env was reset with no info['{key}'] to bootstrap from")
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
        return own | {ACTION_MASK: None} | own["final_info"]
    return own
