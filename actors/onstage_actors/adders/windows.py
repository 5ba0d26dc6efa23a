"""From attempts at a level to graded windows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onstage_actors.adders.offers import Offers
from onstage_actors.collect.rollout import Rollout
from onstage_envs.realtime.contract import OFF_BEAT
from onstage_protos.data.attempts import ALIVE, DEATH, DEMOS
from onstage_protos.data.snippets import Snippets, TableInsert
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Guidance


class _Window(NamedTuple):
    env: int
    start: int
    ends_at: int = -1
    died: bool = False


class AttemptAdder:
    """Cuts each attempt into windows, and holds each back until its grades are known.

    The window with the attempt's end is padded. Where a time limit or a fault cuts an attempt
    short, the windows that could not be graded yet are dropped.
    """

    def __init__(
        self, dtype: np.dtype[Any], envs: int, look_ahead: int, offers: Sequence[Offers] = ()
    ) -> None:
        self._dtype = dtype
        self._length = dtype["valid"].shape[0]
        self._wait = self._length + max(0, look_ahead - 1)
        self._offers = offers
        # A ring of each env's latest steps. Row i has step i, and the observation it led to.
        self._size = self._wait + self._length + 1
        self._ring: dict[str, Any] = {}
        self._count = np.zeros(envs, int)
        self._uncut = [0] * envs

    def cut(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        """Takes rollouts of at most a window's length."""
        steps, envs = rollout.steps, rollout.envs
        progress = self._remember(rollout)
        success = steps.metrics.get("success", np.zeros_like(progress)) > 0
        # An attempt that can't be repeated exactly gives way to an equal one that can.
        rank = np.where(success, 1, progress) * (1 - 1e-3 * (steps.metrics.get(OFF_BEAT, 0) == 1))
        ended = steps.terminated & ~steps.diverged
        windows: list[_Window] = []
        ends: list[tuple[int, int, float]] = []  # Windows so far, the env, the attempt's rank.
        marked = steps.terminated | steps.truncated | ~steps.valid
        for column, t in np.argwhere(marked.T).tolist():
            env = int(envs[column])
            step = int(self._count[env]) + t
            if ended[t, column]:
                windows += self._up_to_the_end(env, step, not success[t, column])
            elif steps.valid[t, column]:
                windows += self._graded(env, step + 1)
            if steps.valid[t, column]:
                ends.append((len(windows), env, rank[t, column]))
            self._uncut[env] = step + 1
        self._count[envs] += len(progress)
        for env in envs.tolist():
            windows += self._graded(env, int(self._count[env]))

        snippets = self._gather(windows)
        inserts = [
            TableInsert(DEATH, snippets[snippets["died"]]),
            TableInsert(ALIVE, snippets[~snippets["died"]]),
        ]
        for offers in self._offers:
            inserts += offers.take(snippets, [window.env for window in windows], ends, guidance)
        if rollout.taught is not None:
            lessons = rollout._replace(action=rollout.taught.clip(0)).to_snippets(self._dtype)
            lessons["valid"] &= (rollout.taught >= 0).all(axis=2).T
            inserts.append(TableInsert(DEMOS, lessons[lessons["valid"].any(axis=1)]))
        return [insert for insert in inserts if len(insert.snippets)]

    def _remember(self, rollout: Rollout) -> Any:
        """Returns the [time, envs] progress."""
        steps, envs = rollout.steps, rollout.envs
        progress = steps.metrics.get("progress", np.full(steps.reward.shape, np.nan))
        if (wrong := ~((progress >= 0) & (progress <= 1)) & steps.valid & ~steps.diverged).any():
            found = progress[wrong][0]
            raise InputError(
                "the algorithm needs an env that reports progress from 0 to 1 on every step, as "
                f"info['progress'], and this one gave {'none' if np.isnan(found) else found}"
            )
        progress = np.nan_to_num(progress)
        how = {"greedy": rollout.greedy, "forced": rollout.forced}
        columns = {**rollout.columns(), "progress": progress, **how}
        rows = (self._count[envs] + np.arange(len(progress))[:, None]) % self._size
        if not self._ring:
            for name in columns:
                field = self._dtype[name]
                shape = (len(self._count), self._size, *field.shape[1:])
                self._ring[name] = np.zeros(shape, field.base)
        for group, obs in rollout.first_obs.items():
            self._ring[f"obs.{group}"][envs, rows[0] - 1] = obs
        for name, column in columns.items():
            self._ring[name][envs, rows] = column
        return progress

    def _graded(self, env: int, known: int) -> list[_Window]:
        """The windows that are safe, given that all steps before `known` were survived."""
        starts = range(self._uncut[env], known - self._wait + 1, self._length)
        self._uncut[env] += len(starts) * self._length
        return [_Window(env, start) for start in starts]

    def _up_to_the_end(self, env: int, last: int, died: bool) -> list[_Window]:
        safe = self._graded(env, last)
        starts = range(self._uncut[env], last + 1, self._length)
        return safe + [_Window(env, start, last - start, died) for start in starts]

    def _gather(self, windows: list[_Window]) -> Snippets:
        snippets = np.zeros(len(windows), self._dtype)
        if not windows:
            return snippets
        env, start, ends_at, died = map(np.array, zip(*windows, strict=True))
        last = np.where(ends_at < 0, self._length, ends_at)[:, None]
        offsets = np.arange(-1, self._length)
        # Padding repeats the last step.
        rows = (start[:, None] + np.minimum(offsets, last)) % self._size
        for name, ring in self._ring.items():
            steps = self._dtype[name].shape[0]
            snippets[name] = ring[env[:, None], rows[:, -steps:]]
        snippets["valid"] = offsets[1:] <= last
        snippets["terminated"] &= snippets["valid"]
        snippets["ends_at"], snippets["died"] = ends_at, died
        return snippets
