"""Runs a policy's graph in ONNX Runtime, and chooses actions with its head."""

import numpy as np

from onstage_protos.data.graph.session import Session
from onstage_protos.data.heads import Weights, make_head
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array
from onstage_protos.runtime.errors import InputError


class Network:
    """A policy's structure, for one thread. Weights are arguments, since they change so often.

    Attributes:
        to_env: turns the head's actions into the env's own.
    """

    def __init__(self, policy: PolicyData) -> None:
        if policy.masked or policy.state_size:
            raise InputError("the policy has action masks or memory. Upgrade Onstage to run it")
        self.graph = policy.graph
        self.head = make_head(policy.head, policy.action)
        self.to_env = ActionMap(policy.action)
        self._session = Session(policy.graph)

    def forward(self, weights: Weights, obs: Observations) -> Array:
        """The [B, size] outputs for the head. Several agents' are side by side."""
        outputs = self._session.run(weights, obs)
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1)

    def act(self, weights: Weights, obs: Observations) -> Array:
        """The deterministic action, as the env takes it."""
        return self.to_env(np, self.head.deterministic(np, weights, self.forward(weights, obs)))
