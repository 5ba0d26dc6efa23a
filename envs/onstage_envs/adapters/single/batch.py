"""Steps copies of any Gymnasium env as one batched `Env`."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from onstage_envs.adapters.factories import Factory, FactorySettings
from onstage_envs.adapters.fingerprint import strings_in_code
from onstage_envs.adapters.gymnasium_spaces import has_groups, to_level_space, to_spec, without
from onstage_envs.adapters.multi_agent.env import MultiAgentEnv
from onstage_envs.adapters.observation_buffers import (
    MisfitError,
    ObservationBuffers,
    require_few_faults,
)
from onstage_envs.adapters.reading.action_masks import (
    ActionMasks,
    MaskSource,
    mask_in_info,
    mask_size,
)
from onstage_envs.adapters.reading.info_watch import (
    InfoWatch,
    SuccessReader,
    reported,
    reported_return,
    to_number,
)
from onstage_envs.adapters.reading.mask_attributes import (
    ACTION_MASKS,
    MaskReader,
    find_reader,
    shows_mask,
    uncover_mask,
)
from onstage_envs.adapters.reading.pictures import to_picture
from onstage_envs.adapters.single.making import WrappedEnv, call_factory, wrap
from onstage_envs.adapters.single.other_apis import refuse_old_api_error, reset_result
from onstage_envs.adapters.single.time_limits import OwnLimitCheck
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, layers_of
from onstage_envs.adapters.suites.repairs import frames_per_second, own_time_limit
from onstage_envs.adapters.surroundings import Surroundings
from onstage_envs.env import GOES_ON, TASK_RETURN, VISIT, Env, Step
from onstage_protos.data.levels import Levels, Visit
from onstage_protos.data.nested_actions import to_nested
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK, RAW_OBSERVATIONS
from onstage_protos.runtime.errors import InputError

_PLAIN_NUMBERS = (float, int)
_LONGEST_WAIT = 2000


class GymnasiumBatch(Env):
    """Takes the `first` copy, and makes the others."""

    def __init__(
        self,
        settings: FactorySettings,
        first: Any,
        factory: Factory,
        count: int,
        around: Surroundings,
    ) -> None:
        self.count, self._settings, self._around = count, settings, around
        self._on_progress: Callable[[], None] = lambda: None
        self._made: list[WrappedEnv] = []
        self._mask_readers: dict[int, MaskReader | None] = {}
        try:
            self._made.append(wrap(settings, first))
            self._describe(self._made[0])
            for _ in range(count - 1):
                self._made.append(wrap(settings, call_factory(settings, factory, render=False)))
            self._envs = [made.env for made in self._made]
            self._unwrapped: list[Any] = [env.unwrapped for env in self._envs]
            innermost = [getattr(env, "inner", env) for env in self._unwrapped]
            if len({id(env) for env in innermost}) < count:
                raise InputError(f"'{settings.id}' must make a new env each time it is called")
            self._find_masks(factory)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise

        self._buffers = ObservationBuffers(self.spec, self._grouped, count)
        self._next_level: Callable[[int], Visit] | None = None
        self._visits = np.full(count, np.nan)
        self._success = SuccessReader()
        self._reset_early: dict[int, tuple[Any, Any]] = {}
        self._obs: Observations = {}
        self._ended = np.zeros(count, bool)
        self._faults = np.zeros(count, int)
        self._waits: Array | None = None
        """While staggered envs are still to begin, the steps that each has left to wait."""
        # The check is off with levels, since each level may have its own time limit.
        self._checks_length = settings.insists_on_length and not self.spec.levels
        self._own_limit: OwnLimitCheck | None = None
        self._watch: InfoWatch | None = None

    def _describe(self, made: WrappedEnv) -> None:
        env, settings = made.env, self._settings
        levels = None
        if env.has_wrapper_attr("level_space"):
            level_space = env.get_wrapper_attr("level_space")
            if isinstance(level_space, dict):
                levels = to_level_space(level_space)
        if isinstance(multi_agent := env.unwrapped, MultiAgentEnv):
            if settings.leave_out:
                raise InputError(f"env.leave_out is for one agent, and '{settings.id}' has several")
            self.spec, self._grouped = multi_agent.env_spec, True
        else:
            seen = without(env.observation_space, settings.leave_out)
            self.spec, self._grouped = to_spec(seen, env.action_space, levels), has_groups(seen)
        if made.normalizer_bypassed:
            self.spec = self.spec.model_copy(update={"controller": {RAW_OBSERVATIONS: True}})
        self.episode_length = settings.episode_length or own_time_limit(env)
        own_rate = frames_per_second(env) or self.steps_per_second
        self.steps_per_second = own_rate / settings.action_repeat

    def _find_masks(self, factory: Factory) -> None:
        env = self._envs[0]
        space, size = getattr(env, "observation_space", None), mask_size(self._settings, self.spec)
        if size and not shows_mask(space, size) and not find_reader(layers_of(env), ACTION_MASKS):
            self._envs = [uncover_mask(each, size) for each in self._envs]
        inner = getattr(env.unwrapped, "inner", None) if self.spec.agents else None
        layers = [getattr(inner, "unwrapped", inner)] if self.spec.agents else layers_of(env)
        self._masks = ActionMasks(
            self._settings,
            self.spec,
            space,
            self.count,
            find_reader=lambda name: find_reader(layers if inner else layers_of(env), name),
            strings=lambda: strings_in_code(factory, layers),
        )
        self.spec = self.spec.model_copy(update={"masked": self._masks.source is not None})

    @property
    def mask_origin(self) -> str | None:
        return self._masks.origin

    def watch(self, address: str) -> set[str]:
        self._watch = InfoWatch(address, self.count)
        return self._watch.seen

    def own_method(self, name: str) -> Callable[..., Any] | None:
        env = self._envs[0]
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    def set_levels(self, levels: Levels) -> None:
        self.follow_levels(levels.of_env)

    def follow_levels(self, next_level: Callable[[int], Visit]) -> bool:
        self._next_level = next_level
        return True

    def reset(self, seed: int) -> Observations:
        self._around.generators.seed(seed)
        # 31 bits, which even the oldest seeding code takes.
        seeds = (np.random.SeedSequence(seed).generate_state(self.count) >> 1).tolist()
        with self._calling_envs():
            for i, env in enumerate(self._envs):
                _seed_spaces_and_np_random(env.unwrapped, seeds[i])
                obs, info = self._reset(i, seed=seeds[i])
                self._masks.settle(mask_in_info(info) is not None)
                self._receive(i, obs, info)
        self._obs = self._buffers.zeros()
        self._reset_early.clear()
        if self._checks_length and (length := self._settings.episode_length):
            self._own_limit = OwnLimitCheck(self._settings.id, length, self.count)
        self._faults[:], self._waits = 0, None
        self._ended = self._observe(np.zeros(self.count))
        return self._obs

    def stagger(self) -> None:
        # The env's own limit counts its own steps, and `env.episode_length` counts decisions.
        own_limit = (self.episode_length or 0) // self._settings.action_repeat
        span = min(self._settings.episode_length or own_limit, _LONGEST_WAIT)
        self._waits = np.where(self._ended, 0, np.arange(self.count) * span // self.count)

    @contextlib.contextmanager
    def _calling_envs(self) -> Iterator[None]:
        self._around.generators.take()
        try:
            yield
        except (ValueError, TypeError) as error:
            refuse_old_api_error(self._settings.id, error)
            raise

    def _reset(self, index: int, **kwargs: Any) -> tuple[Any, Any]:
        if self._next_level and self.spec.levels:
            self._visits[index], numbers, seed = self._next_level(index)
            level = dict(zip(self.spec.levels.names, numbers, strict=True))
            kwargs["options"] = {"level": level, "level_seed": seed}
        return reset_result(self._settings.id, self._envs[index].reset(**kwargs))

    def step(self, action: Array) -> Step:
        agents = len(self.spec.agents)
        rewards: list[Any] = [np.zeros(agents) if agents else 0.0] * self.count
        terminated, truncated = np.zeros((2, self.count), bool)
        names = ("success", "progress", TASK_RETURN, GOES_ON)
        metrics = dict(zip(names, np.full((len(names), self.count), np.nan), strict=True))
        if self._next_level:
            metrics[VISIT] = self._visits.copy()
        actions = action.tolist() if action.ndim == 1 and action.dtype.kind != "f" else action
        playing: Iterable[tuple[int, bool]] = enumerate(self._ended.tolist())
        valid, waits = ~self._ended, self._waits
        if waits is not None:
            playing = [(i, ended) for i, ended in playing if waits[i] <= 0]
            valid &= waits <= 0
        with self._calling_envs():
            for i, ended in playing:
                if ended:
                    obs, info = (
                        self._reset_early.pop(i) if i in self._reset_early else self._reset(i)
                    )
                    is_terminated = is_truncated = False
                else:
                    obs, rewards[i], is_terminated, is_truncated, info = self._repeat(i, actions[i])
                if type(info) is not dict or "progress" in info:
                    metrics["progress"][i] = reported(info, "progress")
                self._receive(i, obs, info, is_terminated or is_truncated)
                if is_terminated or is_truncated:
                    terminated[i], truncated[i] = is_terminated, is_truncated
                    self._record_episode_end(i, info, metrics, is_terminated and not is_truncated)

        with np.errstate(over="ignore"):
            reward = np.array(rewards, np.float32)
        bad = self._observe(reward)
        self._faults[valid & ~bad] = 0
        diverged = bad & valid
        terminated |= diverged
        self._ended = terminated | truncated | bad
        reward[bad] = 0
        if waits is not None:
            # Envs whose episodes end before the limit fall out of step by themselves.
            self._waits = None if self._ended.any() or waits.max() <= 1 else waits - 1
        if self._own_limit:
            self._own_limit.update(valid, truncated)
        if self._watch and self._watch.address not in metrics:
            metrics[self._watch.address] = self._watch.last.copy()
        return Step(self._obs, reward, terminated, truncated, valid, diverged, metrics)

    def _repeat(self, index: int, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        """Steps one env `action_repeat` times, or until its episode ends or a mask forbids it."""
        env: Any = self._envs[index]
        total: Any = 0.0
        nests = self.spec.action.nested is not None
        for repeats_left in reversed(range(self._settings.action_repeat)):
            # The env gets a copy, since it may change an array in place.
            own_action = action if isinstance(action, int) else action.copy()
            if nests:
                own_action = to_nested(self.spec.action, own_action)
            obs, reward, terminated, truncated, info = env.step(own_action)
            if self._watch and isinstance(info, Mapping):
                self._watch.update(index, info)
            if type(reward) not in _PLAIN_NUMBERS and not self.spec.agents:
                reward = self._to_reward(reward)
            total += reward
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated = to_number(terminated) > 0
                truncated = to_number(truncated) > 0
            if terminated or truncated:
                break
            if repeats_left and self._masks.source:
                self._masks.receive(index, self._read_mask(index, obs, info, is_last=False))
                if not self._masks.allows(index, action):
                    break
        return obs, total, terminated, truncated, info

    def _to_reward(self, reward: Any) -> float:
        if isinstance(reward, int | float | np.number):
            return float(reward)
        if reward is None or math.prod(np.shape(reward)) != 1:
            advice = (
                ". For several agents, give env.multi_agent=true" if np.ndim(reward) == 1 else ""
            )
            raise InputError(
                f"the env '{self._settings.id}' gave {reward!r:.100} as one reward, which must be "
                f"a single number{advice}"
            )
        return to_number(reward) if hasattr(reward, "shape") or np.ndim(reward) else float(reward)

    def _record_episode_end(
        self, index: int, info: Any, metrics: dict[str, Array], died: bool
    ) -> None:
        metrics["success"][index] = self._success.read(info)

        task_return = self._made[index].task_return
        if task_return is None:
            if not self.spec.agents:  # With several agents, the info is only the first agent's.
                metrics[TASK_RETURN][index] = reported_return(info)
            return
        metrics[TASK_RETURN][index] = task_return.total
        if died and math.isnan(reported_return(info)):
            # Only a reset shows whether the game is over, or has just lost one of its lives.
            resets_before = task_return.resets
            self._reset_early[index] = self._reset(index)
            metrics[GOES_ON][index] = task_return.resets == resets_before

    def _receive(self, index: int, obs: Any, info: Any, is_last: bool = False) -> None:
        if self._masks.source:
            self._masks.receive(index, self._read_mask(index, obs, info, is_last))
        elif self._masks.is_wary and self._has_mask(index, info):
            self._masks.refuse_unforeseen()
        try:
            self._buffers.receive(index, obs)
        except MisfitError as error:
            raise InputError(f"the env '{self._settings.id}' gave {error}") from None

    def _has_mask(self, index: int, info: Any) -> bool:
        if self.spec.agents:
            return self._unwrapped[index].has_masks()
        return isinstance(info, dict) and mask_in_info(info) is not None

    def _read_mask(self, index: int, obs: Any, info: Any, is_last: bool) -> Any:
        if self._masks.source is MaskSource.AGENTS:
            return self._unwrapped[index].masks_of_agents()
        if self._masks.source is MaskSource.INFO:
            return mask_in_info(info)
        if self._masks.source is MaskSource.OBSERVATION:
            return self._masks.in_observation(obs)
        if not (reader := self._mask_readers.get(index)):
            reader = find_reader(layers_of(self._envs[index]), self._masks.reader.name)
            self._mask_readers[index] = reader
        try:
            return reader.read() if reader else None
        except Exception:
            if is_last:  # sb3-contrib never asks past an episode's end, so an env may not cope.
                return None
            raise

    def _observe(self, reward: Array) -> Array:
        """Takes in what was received. Returns the envs whose numbers can't be used."""
        obs, bad = self._buffers.take()
        if self._masks.source:
            obs[ACTION_MASK] = self._masks.take()
        bad |= ~np.isfinite(reward).reshape(self.count, -1).all(axis=1)
        if bad.any():
            for name, last in self._obs.items():
                obs[name][bad] = last[bad]
            self._faults += bad
            require_few_faults(self._settings.id, self._faults.max())
        self._obs = obs
        return bad

    def render(self) -> Array:
        env = self._envs[0]
        frame = env.render() if env.render_mode == "rgb_array" else None
        return to_picture(self._settings.id, frame)

    def on_progress(self, callback: Callable[[], None]) -> None:
        self._on_progress = callback

    def close(self) -> None:
        """Closes every env, even if one raises, and restores the working folder and generators."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._around.restore)
            for made in reversed(self._made):
                stack.callback(made.env.close)
                stack.callback(self._on_progress)


def _seed_spaces_and_np_random(env: AnyEnv, seed: int) -> None:
    """Many envs sample from their spaces, or use `np_random` without passing the seed to it."""
    for part, name in enumerate(("observation_space", "action_space")):
        if isinstance(space := getattr(env, name, None), gymnasium.Space):
            space.seed(seed ^ (part + 1))
    if env._np_random is None:
        env.np_random = np.random.default_rng(seed)
