"""How an algorithm declares the Reverb tables that it needs."""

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
    """Sizes count snippets. The four fields from `min_size_to_sample` are Reverb's rate limiter."""

    name: str
    max_size: int
    sampler: Selector = "uniform"
    remover: Selector = "fifo"
    max_times_sampled: int = 0
    """Zero for no limit."""
    min_size_to_sample: int = 1
    samples_per_insert: float = 1.0
    min_surplus: float = -sys.float_info.max
    """Samples wait rather than let inserts x samples_per_insert - samples fall below this."""
    max_surplus: float = sys.float_info.max
    """Inserts wait rather than let it rise above this."""
    fresh: bool = True
    """Whether its snippets are new env steps, as opposed to copies or demonstrations."""
    local: bool = False
    """Whether it stays beside the learner when there are shards, as all do that are not `fresh`."""
    saved: bool = False
    """Whether the run folder keeps what is inserted."""
    takeovers_to: str = ""
    """A table that gets a copy of the steps in which a person overrode the policy."""
    backlog: int = 0
    """If set, actors wait while this many are new to the learner, in all such tables together.

    Unlike Reverb's own limiter, this can let real-time actors pass."""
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
        """A shard's part, such that the parts together hold actors back as the whole would."""
        if self.max_times_sampled:
            return self.queue(self.name, max(1, self.max_size // shards))
        size = self.max_size if self.expires else -(-self.max_size // shards)
        return replace(self, max_size=size, backlog=self.backlog and max(1, self.backlog // shards))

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
    snippets: Snippets
    keys: Array
    chances: Array
    """With which each was drawn."""

    @classmethod
    def join(cls, parts: Sequence["Drawn"], dtype: np.dtype[Any]) -> "Drawn":
        none = np.zeros(0, dtype), np.zeros(0, np.uint64), np.zeros(0)
        columns = zip(none, *parts, strict=True)
        return cls(*(np.concatenate(column, dtype=column[0].dtype) for column in columns))


TABLES = TypeAdapter(list[Table])
"""As a learner sends them to a shard."""
