"""One interface to the vector envs of Gymnasium, EnvPool and Stable-Baselines3."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from onstage_protos.data.spaces import Array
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

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """Returns a batch of observations. Env i gets the seed `seed + i`."""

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
        return self.env.reset(seed=seed)[0]

    def step(self, action: Array) -> Stepped:
        obs, reward, terminated, truncated, info = self.env.step(action)
        final_obs = {}
        if self.resets_at_once and (ended := np.logical_or(terminated, truncated)).any():
            indices = np.flatnonzero(ended).tolist()
            if self._mode == AutoresetMode.DISABLED:
                final_obs = {i: _copy_of_row(obs, i) for i in indices}
                # The reset may write over the arrays that the step returned.
                reward, terminated, truncated = map(np.array, (reward, terminated, truncated))
                obs, _ = self.env.reset(options={"reset_mask": ended})
            else:
                final_obs = {i: _final(_info_of(info, i), "final_obs") for i in indices}
        return Stepped(obs, reward, terminated, truncated, partial(_step_info, info), final_obs)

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
        return self.env.reset()[0]


class _StableBaselines(VectorApi):
    resets_at_once = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, seed: int) -> Any:
        self.env.seed(seed)
        return self.env.reset()

    def step(self, action: Array) -> Stepped:
        obs, reward, ended, infos = self.env.step(action)
        truncated, final_obs = np.zeros(len(ended), bool), {}
        for i in np.flatnonzero(ended).tolist():
            truncated[i] = infos[i].get("TimeLimit.truncated", False)
            final_obs[i] = _final(infos[i], "terminal_observation")
        terminated = np.logical_and(ended, ~truncated)
        return Stepped(obs, reward, terminated, truncated, infos.__getitem__, final_obs)

    def frame(self) -> Any:
        return self.env.get_images()[0]


def find_api(env: Any) -> type[VectorApi] | None:
    """None for an env that is no vector env. Neither EnvPool nor Stable-Baselines3 is imported."""
    if hasattr(_innermost(env), "all_env_ids") and hasattr(env, "single_action_space"):
        return _EnvPool
    if isinstance(env, VectorEnv):
        return _Gymnasium
    if any(base.__name__ == "VecEnv" for base in type(env).__mro__):
        return _StableBaselines
    return None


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


def _final(info: Mapping[str, Any], key: str) -> Any:
    if info.get(key) is None:
        raise InputError(f"a vector env was reset with no info['{key}'] to bootstrap from")
    return info[key]


def _copy_of_row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _copy_of_row(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_copy_of_row(part, index) for part in batch)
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
    return own | own.get("final_info", {})
