"""Runs a policy's graph in ONNX Runtime, and chooses actions with its head."""

import numpy as np

from onstage_protos.data.graph.session import Session
from onstage_protos.data.heads import Weights, make_head
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array

State = Array | None
"""What a recurrent policy remembers, [B, state_size]. None stands for zeros, or for no memory."""


class Network:
    """A policy's structure, for one thread. Weights are arguments, since they change so often.

    Attributes:
        to_env: turns the head's actions into the env's own.
    """

    def __init__(self, policy: PolicyData) -> None:
        self.graph = policy.graph
        self.state_size = policy.state_size
        self.head = make_head(policy.head, policy.action)
        self.to_env = ActionMap(policy.action)
        self._session = Session(policy.graph)

    def forward(self, weights: Weights, obs: Observations) -> Array:
        """The [B, size] outputs for the head, with nothing remembered."""
        return self.step(weights, obs, None)[0]

    def step(self, weights: Weights, obs: Observations, state: State) -> tuple[Array, State]:
        """The outputs and the next state. Several agents' outputs are side by side."""
        if not self.state_size:
            outputs = self._session.run(weights, obs)
            return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1), None
        if state is None:
            state = np.zeros((len(next(iter(obs.values()))), self.state_size), np.float32)
        out, next_state = self._session.run(weights, {**obs, "state": state})
        return out, next_state

    def act(self, weights: Weights, obs: Observations, state: State = None) -> tuple[Array, State]:
        """The deterministic action, as the env takes it, and the next state."""
        out, state = self.step(weights, obs, state)
        return self.to_env(np, self.head.deterministic(np, weights, out)), state


def forget(state: State, fresh: Array) -> State:
    """Clears the state of the envs that begin an episode."""
    if state is None or not np.count_nonzero(fresh):
        return state
    return np.where(fresh[:, None], np.float32(0), state)
