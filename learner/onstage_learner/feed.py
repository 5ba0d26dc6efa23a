"""An algorithm's view of replay."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_replay.tables import Drawn


class LevelScorer(Protocol):
    def sift(self, snippets: Snippets, advantages: Callable[[Snippets], Array]) -> Snippets:
        """Scores the levels of the last `sample`, and returns the snippets to train on."""


class Feed(Protocol):
    """Gives batches of snippets from replay's tables, and leaves out those that are too old.

    Snippets get there from the actors through a gateway. A queue gives each snippet once, with
    `sample`. Any other table is drawn from at random, with `await_new` and `draw`.
    Replay holds images packed, and the feed gives them whole.
    """

    dtype: np.dtype[Any]

    @property
    def curriculum(self) -> LevelScorer | None: ...

    def attend(self) -> None:
        """Raises if the run is to stop, and does nothing else.

        It costs next to nothing, so a long update should call it between gradient steps.
        """

    def batch_size(self, least: int, max_lag: int) -> int:
        """The snippets to `sample`: `least`, or more if the actors' envs would outrun `max_lag`."""

    def sample(self, table: str, count: int, max_lag: int, real_share: float = 0) -> Snippets:
        """Waits for `count` snippets of a queue that were begun at most `max_lag` versions ago.

        Args:
            real_share: the share of them to take from the table `real` while a device is running
                beside simulators. With no simulator, all come from there.
        """

    def await_new(self, count: int) -> None:
        """Waits until `count` more snippets have come to the tables that have a backlog."""

    def expire(self, max_age: int) -> Counter[str]:
        """Deletes snippets begun over `max_age` versions ago. Returns how many each table has."""

    def draw(self, table: str, count: int, max_age: int | None = None) -> Snippets:
        """`count` snippets, with replacement, or fewer if the table has none that are young enough.

        It does not wait for actors.
        """

    def draw_ahead(self, table: str, count: int) -> Drawn:
        """Like `draw`, with keys and probabilities. It prefetches the next draw of this size."""

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None: ...

    def note_lag(self, versions: Array) -> None:
        """Takes the `version` column of a batch that was drawn, for the metric `policy_lag`."""

    def sizes(self) -> Counter[str]: ...

    def ranks(self, table: str) -> list[float]:
        """The rank of each snippet in a ranked table."""

    def bars(self, table: str) -> list[float]:
        """For each stratum of a ranked table, the rank that a new snippet must beat to get in."""

    def episodes(self) -> list[dict[str, float]]:
        """The metrics of the episodes reported since the last call."""

    def has_selected_policy(self) -> bool:
        """Whether the algorithm's `PolicySelector` has selected one."""
