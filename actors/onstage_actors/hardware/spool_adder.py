"""Takes rollouts off the control loop, and turns them into snippets on disk, and episodes."""

import logging
import queue
import threading
from collections.abc import Callable

import numpy as np

from onstage_actors.collect.episodes import Episode, EpisodeTally
from onstage_actors.collect.rollout import Rollout
from onstage_actors.hardware.spool import Spool
from onstage_actors.hardware.spool_files import SAMPLED, with_samples
from onstage_protos.data.snippets import Snippets, snippet_dtype
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Orders

log = logging.getLogger("onstage.device")

_PAUSE_SECONDS = 0.25


class SpoolAdder:
    """On a thread of its own.

    Attributes:
        steps: how many it has been given.
        run_dtype: the columns that a learner takes, which are fewer than the spool's.
        failure: what ended its thread, if anything has.
    """

    def __init__(
        self, spool: Spool | None, spec: EnvSpec, length: int, finished: Callable[[Episode], None]
    ) -> None:
        self.steps, self.length = 0, length
        self.failure: Exception | None = None
        self._spool, self._spec, self._finished = spool, spec, finished
        self.run_dtype = snippet_dtype(spec, Orders(snippet_length=length))
        self._dtype = with_samples(self.run_dtype)
        if spool:
            spool.require_fit(spec, self.run_dtype)
        self._inbox: queue.SimpleQueue[Rollout] = queue.SimpleQueue()
        self._tally, self._unwritten, self._refusal = EpisodeTally(1), list[Snippets](), ""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, rollout: Rollout) -> None:
        self._inbox.put(rollout)

    def no_room(self) -> str:
        """Why no more steps should be made, if none should."""
        if spool := self._spool:
            if self._refusal:
                return f"{spool.folder} can't be written to: {self._refusal}"
            if spool.size >= spool.limit:
                return f"{spool.folder} is full, at device.spool_mb={spool.limit / 1e6:g}"
        return ""

    def _work(self) -> None:
        try:
            while not self._closed.wait(_PAUSE_SECONDS):
                self._write()
            self._write()
        except Exception as error:
            self.failure = error

    def _write(self) -> None:
        while not self._inbox.empty():
            rollout = self._inbox.get()
            self.steps += int(rollout.steps.valid.sum())
            for episode in self._tally.add(rollout.steps, rollout.envs, rollout.version):
                self._finished(episode)
            if self._spool:
                self._unwritten.append(self._to_snippets(rollout))
        if self._spool and self._unwritten:
            try:
                self._spool.add(self._spec, np.concatenate(self._unwritten, dtype=self._dtype))
                self._unwritten, self._refusal = [], ""
            except OSError as error:
                self._refusal = error.strerror or str(error)

    def _to_snippets(self, rollout: Rollout) -> Snippets:
        assert rollout.sampled is not None
        samples = dict(zip(SAMPLED.values(), rollout.sampled, strict=True))
        return rollout._replace(marks={**rollout.marks, **samples}).to_snippets(self._dtype)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if lost := sum(int(snippets["valid"].sum()) for snippets in self._unwritten):
            log.warning("The last %d steps are lost: %s.", lost, self.no_room())
