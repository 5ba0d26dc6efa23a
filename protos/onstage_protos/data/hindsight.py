"""What the learner and the actors agree on for hindsight replay."""

import json

from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import AlgorithmOrders

EXTENSION = "hindsight"
HINDSIGHT = "hindsight"
"""The table for steps whose goals have been replaced."""

ACHIEVED, DESIRED = "policy.achieved_goal", "policy.desired_goal"
"""Parts of a goal env's observation."""


def has_goals(spec: EnvSpec) -> bool:
    """Whether what the env has achieved can take the place of what is desired."""
    parts = spec.parts("policy")
    return ACHIEVED in parts and DESIRED in parts and str(parts[ACHIEVED]) == str(parts[DESIRED])


def hindsight_orders(copies: int) -> AlgorithmOrders:
    return AlgorithmOrders(name=EXTENSION, data=json.dumps({"copies": copies}).encode())


def copies_ordered(orders: AlgorithmOrders) -> int:
    return int(json.loads(orders.data)["copies"])
