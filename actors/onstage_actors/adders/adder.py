"""From rollouts to snippets, and the table that each is for."""

from typing import Any, Protocol

import numpy as np

from onstage_actors.adders.offers import BestOffers, Offers, RouteOffers
from onstage_actors.adders.windows import AttemptAdder
from onstage_actors.collect.rollout import Rollout
from onstage_envs.env import Env
from onstage_envs.realtime.contract import Devices
from onstage_protos.data.snippets import TableInsert, snippet_dtype
from onstage_protos.v1.learner_pb2 import Guidance, Orders


class Adder(Protocol):
    def cut(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]: ...


def make_adder(env: Env | Devices, orders: Orders, seed: int) -> Adder:
    dtype, attempts = snippet_dtype(env.spec, orders), orders.attempts
    if not orders.HasField("attempts"):
        return RolloutAdder(dtype, orders.table, orders.on_policy)
    offers: list[Offers] = []
    if attempts.offers_per_attempt:
        offers.append(BestOffers(env.count, attempts.offers_per_attempt, seed))
    if attempts.route and isinstance(env, Devices) and env.repeatable:
        offers.append(RouteOffers(env.count))  # A simulator's route is replayed instead.
    return AttemptAdder(dtype, env.count, attempts.look_ahead, offers)


class RolloutAdder:
    """One snippet per env and rollout, running on through the ends of episodes.

    Args:
        on_policy: whether to keep the policy's own sample where another action took effect.
    """

    def __init__(self, dtype: np.dtype[Any], table: str, on_policy: bool) -> None:
        self._dtype = dtype
        self._table = table
        self._on_policy = on_policy

    def cut(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        if self._on_policy and rollout.sampled:
            action, log_prob = rollout.sampled
            rollout = rollout._replace(action=action, log_prob=log_prob)
        return [TableInsert(self._table, rollout.to_snippets(self._dtype))]
