"""The policy format. A policy is data, never code: a list of layers and their tensors."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from onstage_protos.data import tensor_file
from onstage_protos.data.spaces import ActionMap, Array, Space, join_actions
from onstage_protos.data.tensor_file import DamagedError, Tensors
from onstage_protos.runtime.errors import UNREADABLE, InputError

POLICY_FORMAT = 1
CHECKPOINT_FORMAT = 2
MAX_POLICY_BYTES = 1 << 30

OBSERVATION_CLIP = 10.0
"""`normalize` keeps its output within this many deviations of the mean."""

LAYER_TENSORS = {
    "normalize": ("mean", "scale"),  # clip((x - mean) * scale)
    "linear": ("weight", "bias"),  # x @ weight + bias
    "tanh": (),
    "relu": (),
    "elu": (),
    "split": (),  # [B, size] to [agents, B, the largest]. Layers have an agent axis until `join`.
    "join": (),
    "squash": (),  # Last: means and then log-deviations, of a Gaussian whose tanh is the action.
}
LOG_STD_RANGE = (-10.0, 2.0)
"""`squash` and `rounding_width` keep to it."""
_LOGISTIC_WIDTH = 0.5756
"""Logistic noise this wide has the mean size of a unit Gaussian, and a clipped mean with no erf."""


def output_size(action: Space, last_layer: str = "") -> int:
    return sum(action.choices) or action.elements * (2 if last_layer == "squash" else 1)


def rounding_width(xp: Any, log_std: Array) -> Array:
    """The w with which clip(x) + w (f(x + 1) - f(x - 1)) is the mean of x + noise, clipped to
    [-1, 1], where f(d) = softplus(-|d| / w). It is right to within 0.02 of the deviation."""
    return _LOGISTIC_WIDTH * xp.exp(xp.clip(log_std, *LOG_STD_RANGE))


@dataclass(frozen=True)
class PolicyData:
    """Maps a flat observation to the means of a Box's actions, or to the logits of each choice."""

    observation: Space
    action: Space
    layers: tuple[str, ...]
    tensors: Tensors
    """Layer i's are `i.weight` and so on. A Box policy has `log_std`, or ends in `squash`."""
    controller: dict[str, Any] = field(default_factory=dict)
    agents: tuple[Space, ...] = ()
    """Both as in `EnvSpec`."""

    @property
    def clips_noise(self) -> bool:
        """Whether it has learned from what the bounds left of a Gaussian's samples.

        Near a bound their mean is well short of the Gaussian's, and a gait may depend on that. So
        the deterministic action is that mean: see `rounding_width`.
        """
        if self.action.kind != "box" or self.layers[-1:] != ("linear",):
            return False
        to_env = ActionMap(self.action)
        return to_env.bounded and not to_env.rounds

    def of_agent(self, name: str | int) -> "PolicyData":
        """One agent's policy, to run alone."""
        names = list(map(str, self.observation.keys)) if self.agents else []
        if str(name) not in names:
            known = f"Its agents are {', '.join(names)}" if names else "It is for one agent"
            raise InputError(f"the policy has no agent '{name}'. {known}")
        index, parts = names.index(str(name)), self.observation.parts
        observation, action = parts[index], self.agents[index]
        seen = np.arange(observation.size) + sum(part.size for part in parts[:index])
        kept = [i for i, layer in enumerate(self.layers) if layer not in ("split", "join")]
        linear = [i for i in kept if self.layers[i] == "linear"]
        tensors = {}
        for new, i in enumerate(kept):
            for key in LAYER_TENSORS[self.layers[i]]:
                tensor = self.tensors[f"{i}.{key}"][index if i in linear else seen]
                tensor = tensor[: observation.size] if (i, key) == (linear[0], "weight") else tensor
                tensor = tensor[..., : output_size(action)] if i == linear[-1] else tensor
                tensors[f"{new}.{key}"] = tensor
        if "log_std" in self.tensors:
            first = sum(part.elements for part in self.agents[:index])
            tensors["log_std"] = self.tensors["log_std"][first : first + action.elements]
        layers = tuple(self.layers[i] for i in kept)
        return PolicyData(observation, action, layers, tensors, self.controller)

    def to_bytes(self) -> bytes:
        describe = partial(Space.model_dump, mode="json", exclude_defaults=True)
        description = {
            "observation": describe(self.observation),
            "action": describe(self.action),
            "layers": self.layers,
            **({"controller": self.controller} if self.controller else {}),
            **({"agents": list(map(describe, self.agents))} if self.agents else {}),
        }
        return tensor_file.dumps("policy", POLICY_FORMAT, description, self.tensors)

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        return cls._parse(*tensor_file.loads(data, source, {"policy": POLICY_FORMAT}), source)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a policy file, or the policy inside a checkpoint."""
        formats = {"policy": POLICY_FORMAT, "checkpoint": CHECKPOINT_FORMAT}
        description, tensors = tensor_file.read(path, formats)
        if description["kind"] == "checkpoint":
            return cls.from_bytes(bytes(tensors.get("policy_file", b"")), str(path))
        return cls._parse(description, tensors, str(path))

    @classmethod
    def _parse(cls, description: dict[str, Any], tensors: Tensors, source: str) -> Self:
        try:
            spaces = [Space.model_validate(description[key]) for key in ("observation", "action")]
            controller = dict(description.get("controller", {}))
            agents = tuple(map(Space.model_validate, description.get("agents", ())))
            layers = tuple(description["layers"])
            policy = cls(spaces[0], spaces[1], layers, tensors, controller, agents)
            policy._check()
        except UNREADABLE as error:
            raise DamagedError(f"{source} is not a usable policy: {error}") from None
        return policy

    def _check_order(self) -> None:
        order = " ".join(self.layers)
        if self.agents:
            form = "normalize split( linear (tanh|relu|elu))* linear join( tanh)?"
            sound = len(self.agents) == len(self.observation.parts) and bool(
                re.fullmatch(form, order)
            )
            sound = sound and str(self.action) == str(join_actions(self.agents))
        else:
            sound = not re.search("split|join|squash" + " " * (self.action.kind == "box"), order)
        if not sound:
            raise ValueError("its layers are in no order that suits its spaces")

    def _check(self) -> None:
        width, last = self.observation.size, self.layers[-1] if self.layers else ""
        shapes: dict[str, tuple[int, ...]] = {}
        lead: tuple[int, ...] = ()
        self._check_order()
        for i, layer in enumerate(self.layers):
            if layer not in LAYER_TENSORS:
                raise ValueError(f"unknown layer '{layer}'")
            inputs = width
            if layer == "linear":
                width = self.tensors[f"{i}.bias"].shape[-1]
            elif layer == "split":
                lead, width = (len(self.agents),), max(p.size for p in self.observation.parts)
            elif layer == "join":
                fits = width == max(map(output_size, self.agents))
                lead, width = (), output_size(self.action) * fits
            for name in LAYER_TENSORS[layer]:
                shapes[f"{i}.{name}"] = lead + ((inputs, width) if name == "weight" else (width,))
        if self.action.kind == "box" and last != "squash":
            shapes["log_std"] = (width,)
        if width != output_size(self.action, last):
            raise ValueError(f"{width} outputs do not suit the action space {self.action}")
        if shapes != {name: tensor.shape for name, tensor in self.tensors.items()}:
            raise ValueError("its tensors do not match its layers")
        if not all(np.isfinite(tensor).all() for tensor in self.tensors.values()):
            raise ValueError("its weights are not finite")
