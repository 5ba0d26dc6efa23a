"""The groups' policies, as the one policy that actors run."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.algorithms.ppo.multi_agent.groups import IDENTITY, Group
from onstage_learner.models.networks import PolicyNetwork
from onstage_protos.data.graph.builder import GraphBuilder
from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError

_STATISTICS = ("", ".mean", ".scale", ".origin")


class AgentPolicies(nn.Module):
    """Agents of one group share its weights, so those travel once.

    Attributes:
        encoders: each agent's, or none.
        normalizer: leaves the observation's parts as they are, for each group's own to take.
    """

    def __init__(
        self, spec: EnvSpec, groups: Sequence[Group], networks: Sequence[PolicyNetwork]
    ) -> None:
        super().__init__()
        self.spec, self._groups, self._networks = spec, groups, list(networks)
        self.networks, self.normalizer = nn.ModuleList(networks), nn.Identity()
        number_of = {agent: n for n, group in enumerate(groups) for agent in group.members}
        self._group_of = [number_of[agent] for agent in range(len(spec.agents))]
        self.encoders = [encoder for n in self._group_of for encoder in networks[n].encoders]
        self._built: tuple[list[Graph], Graph] | None = None

    def check_encoders(self) -> None:
        for network in self._networks:
            network.exporter.check(network.encoders)

    def forward(self, parts: Mapping[str, Tensor]) -> Tensor:
        """All the agents' outputs, side by side."""
        outputs = []
        for agent, number in enumerate(self._group_of):
            group, network = self._groups[number], self._networks[number]
            if network.memory:
                raise InputError(
                    "the model from load_model can't run several agents with memory. "
                    "Use onstage.load_policy"
                )
            own = {name: parts[in_env] for name, in_env in group.part_names(agent).items()}
            if group.knows_identity:
                some = next(iter(own.values()))
                identity = torch.as_tensor(group.identity(agent), device=some.device)
                own[IDENTITY] = identity.expand(len(some), -1)
            outputs.append(network(network.normalizer(own)))
        return torch.cat(outputs, dim=1)

    def export(self) -> PolicyData:
        policies = [network.export() for network in self._networks]
        weights: Tensors = {}
        for agent, number in enumerate(self._group_of):
            own, names = policies[number].weights, self._names_for(agent, policies[number])
            weights |= {new: own[old] for old, new in names.items() if old in own}
        if "log_std" in policies[0].weights:
            each = [policies[number].weights["log_std"] for number in self._group_of]
            weights["log_std"] = np.concatenate(each)

        graphs = [policy.graph for policy in policies]
        if self._built is None or self._built[0] != graphs:
            self._built = graphs, self._build(policies)
        spec, first = self.spec, policies[0]
        return PolicyData(
            spec.observations["policy"],
            spec.action,
            first.head,
            self._built[1],
            weights,
            spec.controller,
            spec.agents,
            spec.masked,
            first.state_size,
        )

    def _names_for(self, agent: int, policy: PolicyData) -> dict[str, str]:
        """From each input of the group's graph, to the input that feeds it for this agent."""
        number = self._group_of[agent]
        names = {name: f"{name}.{agent}" for name in ("state", ACTION_MASK)}
        for part, in_env in self._groups[number].part_names(agent).items():
            names |= {part + end: in_env + end for end in _STATISTICS}
        for name in policy.graph.inputs:
            kind, _, rest = name.partition(".")
            # Only the agent's own parts may have names that begin with `policy`.
            names.setdefault(name, f"{'identity' if kind == 'policy' else kind}.{number}.{rest}")
        return {name: names[name] for name in policy.graph.inputs}

    def _build(self, policies: Sequence[PolicyData]) -> Graph:
        builder, declared = GraphBuilder(), set()

        def feed(agent: int, policy: PolicyData, name: str) -> str:
            group = self._groups[self._group_of[agent]]
            if group.knows_identity and name == IDENTITY:
                some_part = feed(agent, policy, next(iter(group.part_names(agent))))
                return _for_each_row(builder, some_part, group.identity(agent))
            if (own := self._names_for(agent, policy)[name]) not in declared:
                declared.add(builder.input(own, *policy.graph.inputs[name]))
            return own

        for agent, number in enumerate(self._group_of):
            graph = policies[number].graph
            outputs = list(graph.outputs)
            values = builder.include(graph, outputs, partial(feed, agent, policies[number]))
            for name, value in zip(outputs, values, strict=True):
                builder.output(f"{name}.{agent}", value, *graph.outputs[name])
        return builder.build()


def _for_each_row(builder: GraphBuilder, batch: str, row: np.ndarray) -> str:
    rows = builder.op("Shape", batch, start=0, end=1)
    return builder.op("Expand", row[None], builder.op("Concat", rows, [len(row)], axis=0))
