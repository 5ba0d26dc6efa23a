"""Stops the members that lag, so that the others get their cores before the run's time is up.

It is successive halving (Jamieson and Talwalkar, 2016): half stop at half time, and half of the
rest at three quarters. So all search for settings early on, and the best has the most steps.
"""

import logging
import math
import time
from collections.abc import Sequence

from onstage_learner.learner import Learner
from onstage_learner.plan import Plan
from onstage_learner.population.member import Member
from onstage_protos.runtime.processes import available_cores

log = logging.getLogger("onstage")

_CORES_PER_MEMBER = 2
"""One to act, and one to learn."""


def members_to_keep(plan: Plan, seconds: float, cores: int) -> int:
    """After that many seconds of the run."""
    members, limit = plan.pbt.num_policies, plan.run.seconds
    if not (plan.pbt.select and plan.pbt.retire and limit):
        return members
    if seconds >= limit:
        return members  # They are ending anyway.
    halvings = math.floor(-math.log2(1 - seconds / limit))
    return min(members, max(math.ceil(members / 2**halvings), cores // _CORES_PER_MEMBER))


def retire_laggards(learners: Sequence[Learner]) -> None:
    """Of the learners that are running. It waits until each has a score."""
    active = {m: each for each in learners if (m := each.state.member) and not m.is_retired}
    plan = learners[0].plan
    keep = members_to_keep(plan, time.monotonic() - plan.started_at, available_cores())
    if len(active) <= keep or not (scores := _scores_at_equal_steps(list(active))):
        return
    for member in sorted(active, key=scores.__getitem__)[:-keep]:
        log.info("Member %d retires early, so that better members get its cores.", member.index)
        member.is_retired = True
        active[member].end()


def _scores_at_equal_steps(members: Sequence[Member]) -> dict[Member, float]:
    """At the last steps for which all of them have one. Empty if there are none."""
    logs = members[0].neighbours.logs
    scores = {
        member: {record.steps: record.score for record in logs[member.index] if record.is_scored}
        for member in members
    }
    common = set.intersection(*map(set, scores.values()))
    return {member: own[max(common)] or 0.0 for member, own in scores.items()} if common else {}
