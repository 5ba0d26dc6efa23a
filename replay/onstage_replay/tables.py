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
    """One Reverb table. All sizes count snippets.

    `min_size_to_sample`, `samples_per_insert`, `min_surplus` and `max_surplus` set Reverb's rate
    limiter. The surplus is inserts x `samples_per_insert` - samples.
    """

    name: str
    max_size: int
    sampler: Selector = "uniform"
    remover: Selector = "fifo"
    max_times_sampled: int = 0
    """An item is removed after this many samples: 1 makes a queue, and 0 is no limit."""
    min_size_to_sample: int = 1
    samples_per_insert: float = 1.0
    min_surplus: float = -sys.float_info.max
    """A sample waits if it would take the surplus below this."""
    max_surplus: float = sys.float_info.max
    """An insert waits if it would take the surplus above this."""
    fresh: bool = True
    """Whether its snippets are new env steps, as opposed to copies or demonstrations."""
    local: bool = False
    """Whether it stays with the learner when there are shards. Tables that aren't `fresh` do."""
    saved: bool = False
    """Whether its snippets are saved in the run folder, and loaded when the run resumes."""
    takeovers_to: str = ""
    """A table that gets a copy of the steps in which a person overrode the policy."""
    backlog: int = 0
    """If set, actors wait while the learner is this many snippets behind, over all such tables.

    Real-time actors are exempt, which Reverb's own rate limiter could not allow."""
    expires: bool = False
    """Whether the learner deletes its items by age. Such tables share one `max_size`."""
    strata: int = 0
    """If set, the table keeps the top items by `rank`, in this many stretches of the level."""
    one_attempt: bool = False
    """Whether a ranked table keeps nothing but the one attempt of the top rank."""

    def __post_init__(self) -> None:
        first_sample_needs = self.min_size_to_sample * self.samples_per_insert
        if self.min_size_to_sample > self.max_size or first_sample_needs > self.max_surplus:
            raise ValueError(
                f"table '{self.name}' could never hold the {self.min_size_to_sample} snippets "
                "that it needs before the first sample"
            )

    @property
    def can_be_sharded(self) -> bool:
        return self.fresh and not self.local

    def one_of(self, shards: int) -> Self:
        """This table as one of `shards` shards holds it. Together they pace actors as it would."""
        if self.max_times_sampled:
            return self.queue(self.name, max(1, self.max_size // shards))
        # The learner trims a table that expires, so any one shard may hold all of it.
        size = self.max_size if self.expires else math.ceil(self.max_size / shards)
        backlog = max(1, self.backlog // shards) if self.backlog else 0
        return replace(self, max_size=size, backlog=backlog)

    @classmethod
    def ranked(cls, name: str, size: int, strata: int = 1, one_attempt: bool = False) -> Self:
        return cls(
            name, size, remover="min_heap", fresh=False, strata=strata, one_attempt=one_attempt
        )

    @classmethod
    def queue(cls, name: str, size: int, local: bool = False) -> Self:
        """First in, first out, each item once. Inserts wait while it is full."""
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
