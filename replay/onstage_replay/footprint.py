"""The memory that a table of images takes, which depends on how well they compress."""

import threading
from collections import deque
from typing import NamedTuple

from onstage_protos.data.frames import sizes_of
from onstage_protos.data.snippets import Snippets


class Held(NamedTuple):
    snippets: int
    bytes: int


class Footprint:
    """The sizes of the newest `max_size` snippets of a table. Safe to share between threads."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._lock = threading.Lock()
        self._sizes: deque[int] = deque()
        self._total = 0

    def add(self, snippets: Snippets) -> None:
        sizes = sizes_of(snippets).tolist()
        with self._lock:
            self._sizes.extend(sizes)
            self._total += sum(sizes)
            while len(self._sizes) > self._max_size:
                self._total -= self._sizes.popleft()

    def held(self) -> Held:
        with self._lock:
            return Held(len(self._sizes), self._total)
