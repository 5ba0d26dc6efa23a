"""How an algorithm declares the Reverb tables that it needs."""

import sys
from dataclasses import dataclass
from typing import Literal, Self

Selector = Literal["fifo", "uniform", "prioritized", "min_heap"]


@dataclass(frozen=True)
class Table:
    """Sizes count snippets. The last four fields are Reverb's rate limiter."""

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

    def __post_init__(self) -> None:
        first_sample_needs = self.min_size_to_sample * self.samples_per_insert
        if self.min_size_to_sample > self.max_size or first_sample_needs > self.max_surplus:
            raise ValueError(
                f"table '{self.name}' could never hold the {self.min_size_to_sample} snippets "
                "that it needs before the first sample"
            )

    @classmethod
    def queue(cls, name: str, size: int) -> Self:
        """First in, first out, each item once. Inserts wait while it is full."""
        return cls(name, size, "fifo", max_times_sampled=1, min_surplus=0, max_surplus=size)
