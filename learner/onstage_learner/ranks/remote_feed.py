"""The feed, as a rank has it. The learner's process does the reading."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from onstage_learner.housekeeping import RunOver
from onstage_learner.ranks.link import Link
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_replay.tables import Drawn


class RemoteFeed:
    """A `Feed`, and its own curriculum."""

    def __init__(self, link: Link, no_snippets: Snippets, has_curriculum: bool) -> None:
        self.dtype = no_snippets.dtype
        self.curriculum = self if has_curriculum else None
        self._link = link

    def _call(self, *call: Any) -> Any:
        self._link.send(*call)
        return self._link.receive()[1]

    def attend(self) -> None:
        if self._link.over.is_set():
            raise RunOver

    def batch_size(self, least: int, max_lag: int) -> int:
        return self._call("batch_size", least, max_lag)

    def sample(self, table: str, count: int, max_lag: int, real_share: float = 0) -> Snippets:
        return self._call("sample", table, count, max_lag, real_share)

    def sift(self, snippets: Snippets, advantages: Callable[[Snippets], Array]) -> Snippets:
        kept = self._call("sift", advantages(snippets))
        return snippets if kept is None else kept

    def await_new(self, count: int) -> None:
        self._call("await_new", count)

    def expire(self, max_age: int) -> Counter[str]:
        return Counter(self._call("expire", max_age))

    def draw(self, table: str, count: int, max_age: int | None = None) -> Snippets:
        return self._call("draw", table, count, max_age)

    def draw_ahead(self, table: str, count: int) -> Drawn:
        return Drawn(*self._call("draw_ahead", table, count))

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        self._link.send("prioritize", table, keys, priorities)

    def note_lag(self, versions: Array) -> None:
        self._link.send("note_lag", versions)

    def sizes(self) -> Counter[str]:
        return Counter(self._call("sizes"))

    def ranks(self, table: str) -> list[float]:
        return self._call("ranks", table)

    def bars(self, table: str) -> list[float]:
        return self._call("bars", table)

    def episodes(self) -> list[dict[str, float]]:
        return self._call("episodes")

    def has_selected_policy(self) -> bool:
        return self._call("has_selected_policy")
