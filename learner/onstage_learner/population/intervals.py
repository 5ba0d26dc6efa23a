"""The env steps at which members compare themselves."""

from dataclasses import dataclass
from typing import Self

from onstage_learner.plan import Plan

_BEFORE_DOUBLING = 16


@dataclass(frozen=True)
class Intervals:
    """Short ones find settings quickly. Later they would favour whatever gains soonest.

    Attributes:
        grows: whether an interval doubles each time that the steps so far are 16 of it.
    """

    first: int
    grows: bool

    @classmethod
    def of(cls, plan: Plan) -> Self:
        if plan.pbt.interval_steps:
            return cls(plan.pbt.interval_steps, grows=False)
        return cls(max(plan.algo.PBT_INTERVAL, plan.run.eval_steps or 0), grows=True)

    def length_at(self, steps: int) -> int:
        doublings = (steps // (_BEFORE_DOUBLING * self.first)).bit_length() if self.grows else 0
        return self.first << doublings

    def start_of(self, steps: int) -> int:
        return steps - steps % self.length_at(steps)
