"""Splits attempts at a level into windows, each labelled with how its attempt went on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onstage_actors.collect.rollout import Rollout
from onstage_actors.snippet_ppo.frontier import TAUGHT
from onstage_actors.snippet_ppo.offers import AttemptEnd, Offers
from onstage_envs.env import Step
from onstage_envs.realtime.contract import OFF_BEAT
from onstage_protos.data.attempts import ALIVE, DEATH, attempt_guidance
from onstage_protos.data.snippets import DEMOS, Snippets, TableInsert
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Guidance

_OFF_BEAT_RANK = 1 - 1e-3
"""Scales the rank of an attempt that can't be repeated exactly, so that an exact equal beats it."""


class _Window(NamedTuple):
    env: int
    start: int
    """Counted over all of the env's steps."""
    ends_at: int = -1
    died: bool = False


def _progress_of(steps: Step) -> Array:
    """[time, envs], and 0 where the env diverged. Raises InputError if it reports none."""
    progress = steps.metrics.get("progress", np.full(steps.reward.shape, np.nan))
    in_range = (progress >= 0) & (progress <= 1)
    wrong = ~in_range & steps.valid & ~steps.diverged
    if wrong.any():
        found = progress[wrong][0]
        raise InputError(
            "snippet-PPO needs an env that reports progress from 0 to 1 on every step, as "
            f"info['progress'], and this one gave {'none' if np.isnan(found) else found}"
        )
    return np.where(in_range & ~steps.diverged, progress, 0)


class AttemptAdder:
    """Holds each window back until enough later steps are known to grade it.

    The window with the attempt's end is padded. Where a time limit or a fault cuts an attempt
    short, the windows that could not be graded yet are dropped.
    """

    def __init__(
        self, dtype: np.dtype[Any], envs: int, look_ahead: int, offers: Sequence[Offers] = ()
    ) -> None:
        self._dtype = dtype
        self._length = dtype["valid"].shape[0]
        self._steps_to_grade = self._length + max(0, look_ahead - 1)
        self._offers = offers
        # A ring buffer of each env's latest steps. Row i has step i, and the observation it led to.
        self._ring_size = self._steps_to_grade + self._length + 1
        self._ring: dict[str, Array] = {}
        self._steps_seen = np.zeros(envs, int)
        self._next_start = [0] * envs  # The first step that is in no window yet.

    def add(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        """The rollout may be no longer than a window."""
        progress = _progress_of(rollout.steps)
        self._store(rollout, progress)
        windows, ends = self._find_windows(rollout, progress)
        snippets = self._gather(windows)
        inserts = [
            TableInsert(DEATH, snippets[snippets["died"]]),
            TableInsert(ALIVE, snippets[~snippets["died"]]),
        ]
        envs = [window.env for window in windows]
        for offers in self._offers:
            inserts += offers.add(snippets, envs, ends, attempt_guidance(guidance))
        taught = rollout.extras.get(TAUGHT)
        if taught is not None and (taught >= 0).any():
            inserts.append(TableInsert(DEMOS, self._demonstrations(rollout, taught)))
        return [insert for insert in inserts if len(insert.snippets)]

    def _store(self, rollout: Rollout, progress: Array) -> None:
        """Copies the rollout into the ring buffer."""
        envs = rollout.envs
        columns = rollout.columns()
        columns |= {"progress": progress, "greedy": rollout.greedy, "forced": rollout.forced}
        rows = (self._steps_seen[envs] + np.arange(len(progress))[:, None]) % self._ring_size
        if not self._ring:
            for name in columns:
                field = self._dtype[name]
                shape = (len(self._steps_seen), self._ring_size, *field.shape[1:])
                self._ring[name] = np.zeros(shape, field.base)
        for group, obs in rollout.first_obs.items():
            self._ring[f"obs.{group}"][envs, rows[0] - 1] = obs
        for name, column in columns.items():
            self._ring[name][envs, rows] = column

    def _find_windows(
        self, rollout: Rollout, progress: Array
    ) -> tuple[list[_Window], list[AttemptEnd]]:
        """The windows that can be graded now, and the attempts that end in this rollout."""
        steps, envs = rollout.steps, rollout.envs
        success = (steps.metrics.get("success", np.zeros_like(progress)) > 0) & ~steps.diverged
        off_beat = steps.metrics.get(OFF_BEAT, 0) == 1
        rank = np.where(success, 1, progress) * np.where(off_beat, _OFF_BEAT_RANK, 1)
        has_outcome = steps.terminated & ~steps.diverged
        boundaries = steps.terminated | steps.truncated | ~steps.valid
        windows: list[_Window] = []
        ends: list[AttemptEnd] = []
        for column, t in np.argwhere(boundaries.T).tolist():
            env = int(envs[column])
            step = int(self._steps_seen[env]) + t
            if has_outcome[t, column]:
                windows += self._windows_to_the_end(env, step, died=not success[t, column])
            elif steps.diverged[t, column]:
                windows += self._survived_windows(env, step)
            elif steps.valid[t, column]:
                windows += self._survived_windows(env, step + 1)
            if steps.valid[t, column]:
                ends.append(AttemptEnd(len(windows), env, rank[t, column]))
            self._next_start[env] = step + 1
        self._steps_seen[envs] += len(progress)
        for env in envs.tolist():
            windows += self._survived_windows(env, int(self._steps_seen[env]))
        return windows, ends

    def _survived_windows(self, env: int, survived: int) -> list[_Window]:
        """Takes the windows whose whole look-ahead lies within the env's first `survived` steps."""
        starts = range(self._next_start[env], survived - self._steps_to_grade + 1, self._length)
        self._next_start[env] += len(starts) * self._length
        return [_Window(env, start) for start in starts]

    def _windows_to_the_end(self, env: int, last_step: int, died: bool) -> list[_Window]:
        """All remaining windows of an attempt that ends on `last_step`."""
        survived = self._survived_windows(env, last_step)
        starts = range(self._next_start[env], last_step + 1, self._length)
        return survived + [_Window(env, start, last_step - start, died) for start in starts]

    def _gather(self, windows: list[_Window]) -> Snippets:
        """Copies the windows out of the ring buffer."""
        snippets = np.zeros(len(windows), self._dtype)
        if not windows:
            return snippets
        env, start, ends_at, died = map(np.array, zip(*windows, strict=True))
        last = np.where(ends_at < 0, self._length, ends_at)[:, None]
        offsets = np.arange(-1, self._length)  # The row before a window has its first observation.
        # Padding repeats the last step.
        rows = (start[:, None] + np.minimum(offsets, last)) % self._ring_size
        for name, ring in self._ring.items():
            steps = self._dtype[name].shape[0]
            snippets[name] = ring[env[:, None], rows[:, -steps:]]
        snippets["valid"] = offsets[1:] <= last
        snippets["terminated"] &= snippets["valid"]
        snippets["ends_at"] = ends_at
        snippets["died"] = died
        return snippets

    def _demonstrations(self, rollout: Rollout, taught: Array) -> Snippets:
        """The rollout with the teacher's actions. Only the steps that it answered are valid."""
        snippets = rollout._replace(action=taught.clip(0)).to_snippets(self._dtype)
        snippets["valid"] &= (taught >= 0).all(axis=2).T
        return snippets[snippets["valid"].any(axis=1)]
