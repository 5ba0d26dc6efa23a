"""The policy format. A policy is data, never code: a list of layers and their tensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from onstage_protos import tensor_file
from onstage_protos.errors import UNREADABLE
from onstage_protos.spaces import Space
from onstage_protos.tensor_file import DamagedError, Tensors

POLICY_FORMAT = 1
CHECKPOINT_FORMAT = 1
MAX_POLICY_BYTES = 1 << 30

OBSERVATION_CLIP = 10.0
"""`normalize` keeps its output within this many deviations of the mean."""

LAYER_TENSORS = {
    "normalize": ("mean", "scale"),  # clip((x - mean) * scale)
    "linear": ("weight", "bias"),  # x @ weight + bias
    "tanh": (),
    "relu": (),
    "elu": (),
}


@dataclass(frozen=True)
class PolicyData:
    """Maps a flat observation to the means of a Box's actions, or to the logits of each choice."""

    observation: Space
    action: Space
    layers: tuple[str, ...]
    tensors: Tensors
    """Layer i's are `i.weight` and so on. A Box policy also has `log_std`."""
    controller: dict[str, Any] = field(default_factory=dict)
    """As in `EnvSpec`."""

    def to_bytes(self) -> bytes:
        description = {
            "observation": self.observation.model_dump(mode="json", exclude_defaults=True),
            "action": self.action.model_dump(mode="json", exclude_defaults=True),
            "layers": self.layers,
            **({"controller": self.controller} if self.controller else {}),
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
            policy = cls(spaces[0], spaces[1], tuple(description["layers"]), tensors, controller)
            policy._check()
        except UNREADABLE as error:
            raise DamagedError(f"{source} is not a usable policy: {error}") from None
        return policy

    def _check(self) -> None:
        width = self.observation.size
        shapes: dict[str, tuple[int, ...]] = {}
        for i, layer in enumerate(self.layers):
            if layer not in LAYER_TENSORS:
                raise ValueError(f"unknown layer '{layer}'")
            inputs = width
            width = len(self.tensors[f"{i}.bias"]) if layer == "linear" else width
            for name in LAYER_TENSORS[layer]:
                shapes[f"{i}.{name}"] = (inputs, width) if name == "weight" else (width,)
        if self.action.kind == "box":
            shapes["log_std"] = (width,)
        if width != (sum(self.action.choices) or self.action.elements):
            raise ValueError(f"{width} outputs do not suit the action space {self.action}")
        if shapes != {name: tensor.shape for name, tensor in self.tensors.items()}:
            raise ValueError("its tensors do not match its layers")
        if not all(np.isfinite(tensor).all() for tensor in self.tensors.values()):
            raise ValueError("its weights are not finite")
