"""How an algorithm declares the Reverb tables that it needs."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array

Selector = Literal["fifo", "uniform", "prioritized", "min_heap"]


@dataclass(frozen=True)
class Table:
    """A store of snippets in replay, as an algorithm declares it.

    An algorithm of your own returns its tables from `AlgorithmSettings.tables()`. Actors write to
    the first table. All sizes count snippets. Two kinds of table are supported for your own use:

    - `Table.queue(name, size)` gives out each snippet once. Actors wait while the queue is full.
    - `Table(name, max_size, backlog=N)` is a replay buffer, which keeps the newest snippets for
      random sampling. Actors wait while the learner is `N` snippets behind.

    The other attributes serve the built-in algorithms. `min_size_to_sample`, `samples_per_insert`,
    `min_surplus` and `max_surplus` set Reverb's rate limiter. Its surplus is
    `inserts * samples_per_insert - samples`.

    Raises:
        ValueError: If the table could never hold `min_size_to_sample` snippets.
    """

    name: str
    """The name by which the algorithm samples from the table."""
    max_size: int
    """The largest number of snippets that the table holds."""
    sampler: Selector = "uniform"
    """How a sample is chosen: `"fifo"`, `"uniform"`, `"prioritized"` or `"min_heap"`."""
    remover: Selector = "fifo"
    """How a full table chooses the snippet to remove. The choices are those of `sampler`."""
    max_times_sampled: int = 0
    """A snippet is removed after this many samples. 1 makes a queue, and 0 means no limit."""
    min_size_to_sample: int = 1
    """Sampling waits until the table holds this many snippets."""
    samples_per_insert: float = 1.0
    """How much each insert adds to the rate limiter's surplus."""
    min_surplus: float = -sys.float_info.max
    """A sample waits if it would take the surplus below this value."""
    max_surplus: float = sys.float_info.max
    """An insert waits if it would take the surplus above this value."""
    fresh: bool = True
    """Whether the snippets are new env steps, as opposed to copies or demonstrations."""
    local: bool = False
    """Whether the table stays with the learner when the run has shards.

    A table that is not `fresh` always stays with the learner.
    """
    saved: bool = False
    """Whether the snippets are saved in the run folder, and loaded when the run resumes."""
    takeovers_to: str = ""
    """The name of a table that gets a copy of the steps in which a person overrode the policy."""
    backlog: int = 0
    """Actors wait while the learner is this many snippets behind. 0 means no limit.

    The count covers all tables that have a backlog. Real-time actors never wait, which Reverb's own
    rate limiter could not allow.
    """
    expires: bool = False
    """Whether the learner deletes old snippets by age. All such tables share one `max_size`."""
    strata: int = 0
    """If above 0, the table keeps the best-ranked snippets in this many parts of the level."""
    one_attempt: bool = False
    """Whether a ranked table keeps only the snippets of its best-ranked episode."""

    def __post_init__(self) -> None:
        first_sample_needs = self.min_size_to_sample * self.samples_per_insert
        if self.min_size_to_sample > self.max_size or first_sample_needs > self.max_surplus:
            raise ValueError(
                f"table '{self.name}' could never hold the {self.min_size_to_sample} snippets "
                "that it needs before the first sample"
            )

    @property
    def can_be_sharded(self) -> bool:
        """Whether the table is split among the shards, in a run that has shards."""
        return self.fresh and not self.local

    def one_of(self, shards: int) -> Self:
        """Returns the part of this table that one shard holds.

        Together, the parts limit the actors' rate as the whole table would.

        Args:
            shards: The number of shards in the run.

        Returns:
            The table for each shard.
        """
        if self.max_times_sampled:
            return self.queue(self.name, max(1, self.max_size // shards))
        # The learner trims a table that expires, so any one shard may hold all of it.
        size = self.max_size if self.expires else math.ceil(self.max_size / shards)
        backlog = max(1, self.backlog // shards) if self.backlog else 0
        return replace(self, max_size=size, backlog=backlog)

    @classmethod
    def ranked(cls, name: str, size: int, strata: int = 1, one_attempt: bool = False) -> Self:
        """Makes a table that keeps the best-ranked snippets, for self-imitation.

        Args:
            name: The table's name.
            size: The largest number of snippets that the table holds.
            strata: The number of parts of the level. Each gets an equal share of `size`.
            one_attempt: Whether to keep only the snippets of the best-ranked episode.

        Returns:
            The table.
        """
        return cls(
            name, size, remover="min_heap", fresh=False, strata=strata, one_attempt=one_attempt
        )

    @classmethod
    def queue(cls, name: str, size: int, local: bool = False) -> Self:
        """Makes a first-in, first-out queue, which gives out each snippet once.

        Actors wait while the queue is full.

        Args:
            name: The table's name.
            size: The largest number of snippets that the queue holds.
            local: Whether the queue stays with the learner when the run has shards.

        Returns:
            The table.
        """
        return cls(
            name, size, "fifo", max_times_sampled=1, min_surplus=0, max_surplus=size, local=local
        )


class Drawn(NamedTuple):
    """A batch that was sampled with replacement."""

    snippets: Snippets
    keys: Array
    """[B]: Reverb's keys, for updating priorities."""
    chances: Array
    """[B]: the probability of sampling each snippet."""

    @classmethod
    def join(cls, parts: Sequence["Drawn"], dtype: np.dtype[Any]) -> "Drawn":
        """Concatenates batches. With no parts it gives an empty batch."""
        if not parts:
            return cls(np.zeros(0, dtype), np.zeros(0, np.uint64), np.zeros(0))
        return cls(
            np.concatenate([part.snippets for part in parts], dtype=dtype),
            np.concatenate([part.keys for part in parts], dtype=np.uint64),
            np.concatenate([part.chances for part in parts], dtype=np.float64),
        )


TABLES = TypeAdapter(list[Table])
"""Converts tables to and from the JSON that a learner sends to a shard."""
