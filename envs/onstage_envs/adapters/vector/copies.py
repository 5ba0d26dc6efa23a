"""The copies inside a vector env, which have wrappers and masks of their own.

Copies in this process are adjusted as a single env is. Those in worker processes can only be asked
questions, so what would need adjusting there is refused.
"""

import contextlib
import math
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv

from onstage_envs.adapters.reading.info_watch import reported, reported_return
from onstage_envs.adapters.reading.mask_attributes import (
    ACTION_MASKS,
    MASK_NAMES,
    MaskReader,
    find_reader,
    uncover_mask,
)
from onstage_envs.adapters.single.wrapper_chain import (
    NORMALIZER_REMEDY,
    AnyEnv,
    TaskReturn,
    bypass_normalizer,
    layers_of,
)
from onstage_envs.adapters.vector.scores import LOST_A_LIFE, SCORE, ScoredCopy
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.signals import handling

Method = Callable[..., Any]

_RECORDERS = ("Monitor", "RecordEpisodeStatistics")
_NOTHING_TO_FINISH = contextlib.nullcontext()


class Copies:
    """Of a vector env that has none to reach, such as a compiled one.

    Attributes:
        first: the first copy, if it is in this process.
    """

    first: AnyEnv | None = None

    def adjust(self, env_id: str) -> bool:
        """Sees to normalizers and scores. Returns whether a NormalizeObservation was bypassed."""
        return False

    def uncover_masks(self, values: int) -> None:
        """Makes a mask that is in some layer's observation available as `action_masks()`."""

    def may_hide_masks(self) -> bool:
        """Whether they flatten observations, where `uncover_masks` can't look."""
        return False

    def find_masks(self, name: str) -> MaskReader | None:
        """What gives a list of every copy's."""
        return None

    def first_method(self, name: str) -> Method | None:
        return None

    def score(self, info: Mapping[str, Any], died: bool) -> tuple[float, bool]:
        """At an episode's end: the task's own return or NaN, and whether the game goes on."""
        score = reported(info, SCORE)
        goes_on = bool(info.get(LOST_A_LIFE))
        return reported_return(info) if math.isnan(score) else score, goes_on

    def uninterrupted(self) -> contextlib.AbstractContextManager[None]:
        """Goes around each use of the vector env."""
        return _NOTHING_TO_FINISH

    def end_if_out_of_step(self) -> bool:
        """Ends workers that `close` would wait on for ever. Returns whether it did."""
        return False


class _Here(Copies):
    """It changes the vector env's own list of copies."""

    def __init__(self, envs: list[AnyEnv]) -> None:
        self._envs, self.first = envs, envs[0]

    def adjust(self, env_id: str) -> bool:
        bypassed = False
        for index, env in enumerate(self._envs):
            bypassed |= bypass_normalizer(env_id, env)
            if task_return := TaskReturn.insert_into(env):
                self._envs[index] = ScoredCopy(env, task_return)
        return bypassed

    def uncover_masks(self, values: int) -> None:
        if not self.find_masks(ACTION_MASKS):
            self._envs[:] = [uncover_mask(env, values) for env in self._envs]

    def find_masks(self, name: str) -> MaskReader | None:
        found = (find_reader(layers_of(env), name) for env in self._envs)
        readers = [reader for reader in found if reader]
        if len(readers) < len(self._envs):
            return None
        return readers[0]._replace(read=lambda: [reader.read() for reader in readers])

    def first_method(self, name: str) -> Method | None:
        first = self._envs[0]
        return first.get_wrapper_attr(name) if first.has_wrapper_attr(name) else None


class _InWorkers(Copies):
    """Those of an AsyncVectorEnv."""

    def __init__(self, vector: Any) -> None:
        self._vector = vector
        self._wrappers = re.findall(r"<(\w+)", self._call("__str__")[0])
        """Their class names, outermost first."""
        self._normalizes_rewards = self._has("return_rms")
        self._ends_at_lost_lives = False

    def _call(self, name: str, *arguments: Any) -> Any:
        return self._vector.call(name, *arguments)

    def _get(self, name: str) -> Any:
        return self._vector.get_attr(name)

    def _has(self, name: str) -> bool:
        return all(self._call("has_wrapper_attr", name))

    def _awaits_replies(self) -> bool:
        return bool(self._vector._state.value != "default")

    def adjust(self, env_id: str) -> bool:
        if self._has("obs_rms") and not self._has_only_a_frozen_normalizer():
            raise InputError(f"its copies have NormalizeObservation, {NORMALIZER_REMEDY}")
        recorders = [depth for depth, name in enumerate(self._wrappers) if name in _RECORDERS]
        inside = self._wrappers[recorders[-1] :] if recorders else []
        if self._normalizes_rewards and (not recorders or "NormalizeReward" in inside):
            raise self._unscaled_return_is_unknown()
        outside = self._wrappers[: recorders[-1]] if recorders else []
        # As EpisodicLifeEnv is called, in each of the libraries that have one.
        self._ends_at_lost_lives = any("Life" in name for name in outside)
        return False

    def _has_only_a_frozen_normalizer(self) -> bool:
        """Only the outermost of two normalizers can be asked."""
        is_alone = not self._normalizes_rewards and self._has("update_running_mean")
        return is_alone and not any(self._get("update_running_mean"))

    def _unscaled_return_is_unknown(self) -> InputError:
        return InputError(
            "the copies in its worker processes have NormalizeReward, which hides the unscaled "
            "returns. Remove NormalizeReward, since Onstage scales returns itself. Or put "
            "RecordEpisodeStatistics inside NormalizeReward and outside any time limit"
        )

    def score(self, info: Mapping[str, Any], died: bool) -> tuple[float, bool]:
        score = reported(info, SCORE) if SCORE in info else reported_return(info)
        goes_on = self._ends_at_lost_lives and died and math.isnan(score)
        if self._normalizes_rewards and math.isnan(score) and not goes_on:
            raise self._unscaled_return_is_unknown()
        return score, goes_on

    def may_hide_masks(self) -> bool:
        return "FlattenObservation" in self._wrappers

    def find_masks(self, name: str) -> MaskReader | None:
        return MaskReader(name, f"{name}()", partial(self._call, name)) if self._has(name) else None

    def first_method(self, name: str) -> Method | None:
        def call(*arguments: Any) -> Any:
            with self.uninterrupted():
                return self._call(name, *arguments)[0]

        with self.uninterrupted():
            return call if self._has(name) else None

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Holds SIGTERM back, since with only some replies read the copies can't be closed."""
        caught: list[int] = []
        try:
            with handling([signal.SIGTERM], caught.append):
                yield
        finally:
            if caught:
                signal.raise_signal(signal.SIGTERM)

    def end_if_out_of_step(self) -> bool:
        if not self._awaits_replies():
            return False
        for process in self._vector.processes:
            process.terminate()
        self._vector.closed = True
        return True


class _InStableBaselinesWorkers(_InWorkers):
    """Those of a SubprocVecEnv."""

    def __init__(self, vector: Any) -> None:
        super().__init__(vector)
        # It can't be asked what is a method. What appears only with a reset is none.
        self._methods = [name for name in MASK_NAMES if self._has(name)]

    def _call(self, name: str, *arguments: Any) -> Any:
        return self._vector.env_method(name, *arguments)

    def _awaits_replies(self) -> bool:
        return bool(self._vector.waiting)

    def adjust(self, env_id: str) -> bool:
        if any(name in _RECORDERS for name in self._wrappers):
            self._vector.step_wait = partial(_keeping_scores, self._vector.step_wait)
        return super().adjust(env_id)

    def find_masks(self, name: str) -> MaskReader | None:
        if name not in self._methods and self._has(name):
            return MaskReader(name, f"the attribute {name}", partial(self._get, name))
        return super().find_masks(name)


def _keeping_scores(step_wait: Method) -> Any:
    """A VecMonitor writes its own returns over those of the copies' Monitors."""
    _, _, ended, infos = result = step_wait()
    for index in ended.nonzero()[0]:
        infos[index][SCORE] = reported_return(infos[index])
    return result


def is_a(env: Any, class_name: str) -> bool:
    """By name, so that the class need not be imported."""
    return any(base.__name__ == class_name for base in type(env).__mro__)


def copies_of(vector: Any) -> Copies:
    """Takes the innermost vector env."""
    if isinstance(vector, AsyncVectorEnv):
        return _InWorkers(vector)
    if is_a(vector, "SubprocVecEnv"):
        return _InStableBaselinesWorkers(vector)
    envs = vars(vector).get("envs")
    are_here = isinstance(envs, list) and envs and isinstance(envs[0], gymnasium.Env)
    return _Here(envs) if envs and are_here else Copies()
