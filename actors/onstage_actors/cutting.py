"""From rollouts to snippets, and the table that each is for."""

from typing import Any, Protocol

import numpy as np

from onstage_actors.offers import BestOffers, Offers, RouteOffers
from onstage_actors.rollout import Rollout
from onstage_actors.windows import AttemptCutter
from onstage_envs.env import Env
from onstage_envs.real_time import Devices
from onstage_protos.snippets import Parcel, snippet_dtype
from onstage_protos.v1.learner_pb2 import Guidance, Orders


class Cutter(Protocol):
    def cut(self, rollout: Rollout, guidance: Guidance) -> list[Parcel]: ...


def make_cutter(env: Env | Devices, orders: Orders, seed: int) -> Cutter:
    dtype, attempts = snippet_dtype(env.spec, orders), orders.attempts
    if not orders.HasField("attempts"):
        return RolloutCutter(dtype, orders.table, orders.on_policy)
    offers: list[Offers] = []
    if attempts.offers_per_attempt:
        offers.append(BestOffers(env.count, attempts.offers_per_attempt, seed))
    if attempts.route and isinstance(env, Devices) and env.repeatable:
        offers.append(RouteOffers(env.count))  # A simulator's route is replayed instead.
    return AttemptCutter(dtype, env.count, attempts.look_ahead, offers)


class RolloutCutter:
    """One snippet per env and rollout, running on through the ends of episodes.

    Args:
        on_policy: whether to keep the policy's own sample where another action took effect.
    """

    def __init__(self, dtype: np.dtype[Any], table: str, on_policy: bool) -> None:
        self._dtype = dtype
        self._table = table
        self._on_policy = on_policy

    def cut(self, rollout: Rollout, guidance: Guidance) -> list[Parcel]:
        if self._on_policy and rollout.sampled:
            action, log_prob = rollout.sampled
            rollout = rollout._replace(action=action, log_prob=log_prob)
        return [Parcel(self._table, rollout.to_snippets(self._dtype))]
