"""Answers a rank's calls of the feed, and sends it its next batch before it asks."""

import math
import select
import time
from typing import Any

from onstage_learner.ranks.messages import FEED_CALLS, FEED_NOTES
from onstage_learner.ranks.processes import RankProcesses
from onstage_learner.replay_feed import ReplayFeed
from onstage_protos.data.snippets import Snippets

_RETRY_SECONDS = 0.02
_WAIT_SECONDS = 0.05
_MARGIN_SECONDS = 0.002


class FeedServer:
    """A batch that is read early lets the actors run further ahead, and so ages all later data.

    So the next batch is read only when the update has about twice as long to go as reading takes.
    """

    def __init__(self, feed: ReplayFeed) -> None:
        self._feed = feed
        self._last_batch: Snippets | None = None
        self._sent_ahead: Snippets | None = None
        self._sent_to: RankProcesses | None = None
        self._batches_sent_ahead = 0
        self._sampled_at = 0.0
        self._read_at = math.inf
        self._seconds_to_update = self._seconds_to_read = 0.0

    def describe(self) -> dict[str, Any]:
        """What a `RemoteFeed` is made from."""
        has_curriculum = self._feed.curriculum is not None
        return {"no_snippets": self._feed.no_snippets(), "has_curriculum": has_curriculum}

    def answer(self, call: str, arguments: list[Any], ranks: RankProcesses) -> None:
        if call == "sample":
            self._sample(arguments, ranks)
        elif call == "sift":
            assert self._feed.curriculum
            assert self._last_batch is not None
            kept = self._feed.curriculum.sift(self._last_batch, lambda _: arguments[0])
            ranks.calls.send(["reply", None if kept is self._last_batch else kept])
        elif call in FEED_NOTES:
            getattr(self._feed, call)(*arguments)
        else:
            assert call in FEED_CALLS
            reply = getattr(self._feed, call)(*arguments)
            with self._feed.clock.phase("transport"):
                ranks.calls.send(["reply", reply])

    def _sample(self, arguments: list[Any], ranks: RankProcesses) -> None:
        if self._sampled_at:
            self._seconds_to_update = time.monotonic() - self._sampled_at
        batch = self._last_batch = self._feed.sample(*arguments)
        with self._feed.clock.phase("transport"):
            if batch is self._sent_ahead and ranks is self._sent_to:
                ranks.calls.send(["sent_ahead", self._batches_sent_ahead])
            else:
                ranks.calls.send(["reply", batch])
        self._sent_ahead = None
        self._sampled_at = self._read_at = time.monotonic()
        if self._feed.queue_holds_a_batch:  # If not, actors would stand still until it is read.
            self._read_at += self._seconds_to_update - 2 * self._seconds_to_read - _MARGIN_SECONDS

    def read_ahead_while_idle(self, ranks: RankProcesses) -> None:
        """Returns when the first rank has something to say, or there is no more to be read."""
        while self._read_at < math.inf:
            wait = min(max(0.0, self._read_at - time.monotonic()), _WAIT_SECONDS)
            if select.select([ranks.calls], [], [], wait)[0]:
                return
            ranks.check()
            if time.monotonic() >= self._read_at:
                self._read_ahead(ranks)

    def _read_ahead(self, ranks: RankProcesses) -> None:
        began = time.monotonic()
        if not self._feed.can_read_ahead():
            self._read_at = math.inf
        elif (batch := self._feed.read_ahead()) is None:
            self._read_at = time.monotonic() + _RETRY_SECONDS
        else:
            self._batches_sent_ahead += 1
            ranks.ahead.send(self._batches_sent_ahead)
            ranks.ahead.send(["reply", batch])
            self._sent_ahead, self._sent_to = batch, ranks
            self._seconds_to_read, self._read_at = time.monotonic() - began, math.inf
