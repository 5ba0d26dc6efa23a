"""A device's adder: it writes rollouts to the spool as snippets, and reports finished episodes."""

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
    """Works on its own thread, so that the control loop never waits for the disk.

    Args:
        orders: give the snippets' length, and say whether they have a recurrent policy's state.

    Attributes:
        steps: the number of valid env steps so far.
        run_dtype: the columns that a learner takes, which are fewer than the spool's.
        failure: the error that ended its thread, if any.
    """

    def __init__(
        self,
        spool: Spool | None,
        spec: EnvSpec,
        orders: Orders,
        finished: Callable[[Episode], None],
    ) -> None:
        self.steps, self.length = 0, orders.snippet_length
        self.failure: Exception | None = None
        self._spool, self._spec, self._on_episode = spool, spec, finished
        states = [column for column in orders.columns if column.name == "state"]
        self.run_dtype = snippet_dtype(spec, Orders(snippet_length=self.length, columns=states))
        self._dtype = with_samples(self.run_dtype)
        if spool:
            spool.require_fit(spec, self.run_dtype)
        self._inbox: queue.SimpleQueue[Rollout] = queue.SimpleQueue()
        self._tally = EpisodeTally(1)
        self._unwritten: list[Snippets] = []
        self._write_error = ""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, rollout: Rollout) -> None:
        self._inbox.put(rollout)

    def no_room(self) -> str:
        """Why the spool can take no more steps, or "" if it can."""
        if spool := self._spool:
            if self._write_error:
                return f"{spool.folder} can't be written to: {self._write_error}"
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
                self._on_episode(episode)
            if self._spool:
                self._unwritten.append(self._to_snippets(rollout))
        if self._spool and self._unwritten:
            try:
                self._spool.add(self._spec, np.concatenate(self._unwritten, dtype=self._dtype))
                self._unwritten, self._write_error = [], ""
            except OSError as error:
                self._write_error = error.strerror or str(error)

    def _to_snippets(self, rollout: Rollout) -> Snippets:
        assert rollout.sampled is not None
        samples = dict(zip(SAMPLED.values(), rollout.sampled, strict=True))
        return rollout._replace(marks={**rollout.marks, **samples}).to_snippets(self._dtype)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if lost := sum(int(snippets["valid"].sum()) for snippets in self._unwritten):
            log.warning("The last %d steps are lost: %s.", lost, self.no_room())
