"""A rate limiter across several tables. Each of Reverb's own limiters sees only one."""

import threading


class Backlog:
    """Counts the stored snippets that the learner has not yet taken as new data.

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
        """Waits until the backlog is under its limit. Returns False on a timeout."""
        with self._changed:
            return self._changed.wait_for(self._has_room, timeout)

    def _has_room(self) -> bool:
        return self._limit <= 0 or self.size < self._limit

    def take(self, count: int, timeout: float) -> bool:
        """Waits for `count` snippets and subtracts them. On a timeout it only returns False."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.size >= count, timeout):
                return False
            self.add(-count)
            return True
