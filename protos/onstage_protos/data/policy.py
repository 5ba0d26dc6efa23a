"""The policy format. A policy is data, never code: an ONNX graph, its weights, and a description.

The graph's inputs are the parts of the observation and the weights. Its `output` goes to the head.
A policy with memory also takes `state` and gives `next_state`. A masked policy also takes
`action_mask`, and its output for each value that the mask forbids is `FORBIDDEN`. With several
agents there is one of each of those four for each agent: `output.0`, `output.1` and so on.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from onstage_protos.data import policy_format_1, tensor_file
from onstage_protos.data.graph.builder import GraphBuilder
from onstage_protos.data.graph.graph import Graph, Port
from onstage_protos.data.heads import make_head
from onstage_protos.data.observations import parts_of
from onstage_protos.data.spaces import Space, join_actions
from onstage_protos.data.specs import ACTION_MASK, Agent, each_agent
from onstage_protos.data.tensor_file import DamagedError, Tensors
from onstage_protos.runtime.errors import UNREADABLE, InputError

POLICY_FORMAT = 2
CHECKPOINT_FORMAT = 2
MAX_POLICY_BYTES = 1 << 30

_WEIGHTS = "weights."


@dataclass(frozen=True)
class PolicyData:
    observation: Space
    action: Space
    head: str
    """What the outputs mean: a name in heads.py."""
    graph: Graph
    weights: Tensors
    """By their names as inputs of the graph, and the head's `log_std` if it has one."""
    controller: dict[str, Any] = field(default_factory=dict)
    agents: tuple[Space, ...] = ()
    masked: bool = False
    """These three are as in `EnvSpec`."""
    state_size: int = 0
    """How many numbers each agent remembers from step to step. An episode begins with zeros."""

    def each_agent(self) -> list[Agent]:
        return each_agent(self.observation, self.action, self.agents)

    def of_agent(self, name: str | int) -> "PolicyData":
        """One agent's policy, to run alone."""
        names = list(map(str, self.observation.keys)) if self.agents else []
        if str(name) not in names:
            known = f"Its agents are {', '.join(names)}" if names else "It is a single-agent policy"
            raise InputError(f"the policy has no agent '{name}'. {known}")
        index = names.index(str(name))
        observation, action = self.observation.parts[index], self.agents[index]
        graph, weights = self._graph_of(self.each_agent()[index], observation)
        if "log_std" in self.weights:
            first = sum(other.elements for other in self.agents[:index])
            weights["log_std"] = self.weights["log_std"][first : first + action.elements]
        return replace(
            self, observation=observation, action=action, graph=graph, weights=weights, agents=()
        )

    def _graph_of(self, agent: Agent, observation: Space) -> tuple[Graph, Tensors]:
        """The agent's share of the graph and weights, named as if there were no other agents."""
        renamed = {name + agent.suffix: name for name in ("state", ACTION_MASK)}
        for old, new in zip(agent.parts, parts_of(observation), strict=True):
            renamed |= {old + end: new + end for end in ("", ".mean", ".scale", ".origin")}
        builder, weights = GraphBuilder(), {}

        def feed(name: str) -> str:
            if name in self.weights:
                weights[renamed.get(name, name)] = self.weights[name]
            return builder.input(renamed.get(name, name), *self.graph.inputs[name])

        outputs = ["output", "next_state"] if self.state_size else ["output"]
        values = builder.include(self.graph, [name + agent.suffix for name in outputs], feed)
        for name, value in zip(outputs, values, strict=True):
            builder.output(name, value, *self.graph.outputs[name + agent.suffix])
        return builder.build(), weights

    def to_bytes(self, with_graph: bool = True) -> bytes:
        """A policy file. Without the graph, only a reader that has that graph can use it."""
        describe = partial(Space.model_dump, mode="json", exclude_defaults=True)
        description: dict[str, Any] = {
            "observation": describe(self.observation),
            "action": describe(self.action),
            "head": self.head,
            "graph": self.graph.digest,
        }
        optional = {
            "controller": self.controller,
            "agents": list(map(describe, self.agents)),
            "masked": self.masked,
            "state_size": self.state_size,
        }
        description |= {key: value for key, value in optional.items() if value}
        tensors = {_WEIGHTS + name: tensor for name, tensor in self.weights.items()}
        if with_graph:
            tensors["graph"] = np.frombuffer(self.graph.data, np.uint8)
        return tensor_file.dumps("policy", POLICY_FORMAT, description, tensors)

    @classmethod
    def from_bytes(cls, data: bytes, source: str, known_graph: Graph | None = None) -> Self:
        description, tensors = tensor_file.loads(data, source, {"policy": POLICY_FORMAT})
        return cls._parse(description, tensors, source, known_graph)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a policy file, or the policy inside a checkpoint."""
        formats = {"policy": POLICY_FORMAT, "checkpoint": CHECKPOINT_FORMAT}
        description, tensors = tensor_file.read(path, formats)
        if description["kind"] == "checkpoint":
            return cls.from_bytes(bytes(tensors.get("policy_file", b"")), str(path))
        return cls._parse(description, tensors, str(path))

    @classmethod
    def _parse(
        cls, saved: dict[str, Any], tensors: Tensors, source: str, graph: Graph | None = None
    ) -> Self:
        try:
            observation = Space.model_validate(saved["observation"])
            action = Space.model_validate(saved["action"])
            agents = tuple(map(Space.model_validate, saved.get("agents", ())))
            if saved["format"] == 1:
                head, graph, weights = policy_format_1.upgrade(
                    observation, action, agents, saved["layers"], tensors
                )
            else:
                if "graph" in tensors:
                    graph = Graph(tensors.pop("graph").tobytes())
                if graph is None or graph.digest != saved["graph"]:
                    raise ValueError("its graph is missing")
                head = saved["head"]
                weights = {name.removeprefix(_WEIGHTS): tensors[name] for name in tensors}
            controller = dict(saved.get("controller", {}))
            masked, state_size = bool(saved.get("masked")), int(saved.get("state_size", 0))
            policy = cls(
                observation, action, head, graph, weights, controller, agents, masked, state_size
            )
            policy._check()
        except UNREADABLE as error:
            raise DamagedError(f"{source} is not a usable policy: {error}") from None
        return policy

    def _check(self) -> None:
        """Raises ValueError unless the graph, the weights and the description fit together."""
        if self.agents and str(self.action) != str(join_actions(self.agents)):
            raise ValueError("its agents' action spaces don't match its joint action space")
        float32 = np.dtype(np.float32)
        inputs = {name: Port(tensor.dtype, tensor.shape) for name, tensor in self.weights.items()}
        outputs = {}
        for agent in self.each_agent():
            size = make_head(self.head, agent.action).size
            outputs[f"output{agent.suffix}"] = Port(float32, (None, size))
            for name, part in agent.parts.items():
                if name in self.graph.inputs:
                    inputs[name] = Port(self.graph.inputs[name].dtype, (None, *part.shape))
            if self.state_size:
                state = Port(float32, (None, self.state_size))
                inputs[f"state{agent.suffix}"] = outputs[f"next_state{agent.suffix}"] = state
            if self.masked:
                values = sum(agent.action.choices)
                inputs[ACTION_MASK + agent.suffix] = Port(np.dtype(bool), (None, values))
        if list(outputs.items()) != list(self.graph.outputs.items()):
            raise ValueError(f"its graph's outputs do not suit the action space {self.action}")
        for name, shape in make_head(self.head, self.action).weight_shapes.items():
            if inputs.pop(name, None) != Port(float32, shape):
                raise ValueError(f"it has no {name} of shape {list(shape)} for its head")
        if inputs != self.graph.inputs:
            raise ValueError("its weights and observations are not its graph's inputs")
        # An encoder's buffer may hold an infinity on purpose, as an attention mask does.
        for name, tensor in self.weights.items():
            if not np.isfinite(tensor).all() and (
                np.isnan(tensor).any() or not name.startswith("encoder")
            ):
                raise ValueError("its weights are not finite")
