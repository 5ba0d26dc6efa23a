"""Runs a policy's graph in ONNX Runtime, and chooses actions with its head."""

import numpy as np

from onstage_protos.data.agents import playing_and_acting, slices_of
from onstage_protos.data.graph.session import Session
from onstage_protos.data.heads import Weights, make_head
from onstage_protos.data.observations import Observations
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array
from onstage_protos.data.specs import ACTION_MASK

State = Array | None
"""What a recurrent policy remembers, [B, state_size]. None stands for zeros, or for no memory."""


class Network:
    """A policy's structure, for one thread. Weights are arguments, since they change so often.

    Attributes:
        to_env: turns the head's actions into the env's own.
    """

    def __init__(self, policy: PolicyData) -> None:
        self.policy, self.graph = policy, policy.graph
        self._mask_places = slices_of(sum(action.choices) for action in policy.agents)
        self.state_size = policy.state_size
        self.head = make_head(policy.head, policy.action)
        self.to_env = ActionMap(policy.action)
        self._session = Session(policy.graph)

    def forward(self, weights: Weights, obs: Observations) -> Array:
        """The [B, size] outputs for the head, with nothing remembered."""
        return self.step(weights, obs, None)[0]

    def step(self, weights: Weights, obs: Observations, state: State) -> tuple[Array, State]:
        """The outputs and the next state. Several agents' are side by side."""
        if self.policy.agents:
            return self._step_agents(weights, obs, state)
        if not self.state_size:
            return self._session.run(weights, obs)[0], None
        if state is None:
            state = np.zeros((len(next(iter(obs.values()))), self.state_size), np.float32)
        out, next_state = self._session.run(weights, {**obs, "state": state})
        return out, next_state

    def _step_agents(
        self, weights: Weights, obs: Observations, state: State
    ) -> tuple[Array, State]:
        """An agent's memory moves on only when it acts, and is cleared while it is out."""
        batch, agents = dict(obs), len(self.policy.agents)
        if self.policy.masked:
            for index, place in enumerate(self._mask_places):
                batch[f"{ACTION_MASK}.{index}"] = obs[ACTION_MASK][:, place]
        if not self.state_size:
            return np.concatenate(self._session.run(weights, batch), axis=1), None

        flags = obs["critic"]
        shape = len(flags), agents, self.state_size
        before = np.zeros(shape, np.float32) if state is None else state.reshape(shape)
        batch |= {f"state.{index}": before[:, index] for index in range(agents)}
        outputs = self._session.run(weights, batch)
        playing, acting = playing_and_acting(flags, takes_turns=flags.ndim == 3)
        after = np.where(acting[..., None], np.stack(outputs[1::2], axis=1), before)
        after *= playing[..., None]
        return np.concatenate(outputs[::2], axis=1), after.reshape(len(flags), -1)

    def act(self, weights: Weights, obs: Observations, state: State = None) -> tuple[Array, State]:
        """The deterministic action, as the env takes it, and the next state."""
        out, state = self.step(weights, obs, state)
        return self.to_env(np, self.head.deterministic(np, weights, out)), state


def forget(state: State, fresh: Array) -> State:
    """Clears the state of the envs that begin an episode."""
    if state is None or not np.count_nonzero(fresh):
        return state
    return np.where(fresh[:, None], np.float32(0), state)
