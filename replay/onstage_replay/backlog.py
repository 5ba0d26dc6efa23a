"""Keeping actors to the learner's pace where no single table's rate limiter can."""

import threading


class Backlog:
    """Counts the snippets that have arrived since the learner last took note.

    Snippets are split between tables by how their attempts went, in no fixed ratio, so the limit
    is on the tables together. A `limit` of zero is no limit.
    """

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._changed = threading.Condition()

    def add(self, count: int) -> None:
        with self._changed:
            self.size += count
            self._changed.notify_all()

    def wait_for_room(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not 0 < self._limit <= self.size, timeout)

    def take(self, count: int, timeout: float) -> bool:
        """Waits for `count`, and takes them. Returns False, having taken none, on a timeout."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.size >= count, timeout):
                return False
            self.add(-count)
            return True
