"""The built-in layers of a policy's graph, and the names of their weights."""

from collections.abc import Mapping

import numpy as np

from onstage_protos.data.graph.builder import GraphBuilder
from onstage_protos.data.observations import one_hot_table
from onstage_protos.data.spaces import Array, Space

OBSERVATION_CLIP = 10.0
"""A normalized observation is kept within this many deviations of the mean."""

ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "elu": "Elu"}

_HARMLESS_ERROR = 0.05
"""In deviations of the observation."""


class PolicyBuilder(GraphBuilder):
    """Each of `weights` that a layer uses becomes an input of the graph."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        super().__init__()
        self._weights = weights
        self._declared: set[str] = set()

    def weight(self, name: str) -> str:
        if name not in self._declared:
            self._declared.add(name)
            self.input(name, self._weights[name].dtype, self._weights[name].shape)
        return name

    def observation(self, name: str, part: Space) -> str:
        """Adds a part of the observation as an input, and returns it as [B, size] float32.

        It is normalized if there are the weights `NAME.mean` and `NAME.scale`. A float64 mean is
        subtracted before the part is narrowed, and an int64 `NAME.origin` before that.
        """
        mean = self._weights.get(f"{name}.mean")
        dtype = np.float32 if mean is None else mean.dtype
        # A part that is narrowed at once may come as any floats, whatever its space says.
        stays_whole = part.kind == "discrete" or part.is_image or dtype == np.float64
        x = self.input(name, part.dtype if stays_whole else np.float32, [None, *part.shape])
        if len(part.shape) != 1:
            x = self.op("Reshape", x, [0, part.elements])
        if part.kind == "discrete":
            element, value = one_hot_table(part)
            x = self.op("Equal", self.op("Gather", self.cast(x, np.int64), element, axis=1), value)
        elif f"{name}.origin" in self._weights:
            x = self.op("Sub", self.cast(x, np.int64), self.weight(f"{name}.origin"))
        x = self.cast(x, dtype)
        return x if mean is None else self.normalize(x, name)

    def normalize(self, x: str, name: str) -> str:
        """(x - `NAME.mean`) * `NAME.scale`, clipped, as float32."""
        centred = self.cast(self.op("Sub", x, self.weight(f"{name}.mean")), np.float32)
        scaled = self.op("Mul", centred, self.weight(f"{name}.scale"))
        return self.op("Clip", scaled, np.float32(-OBSERVATION_CLIP), np.float32(OBSERVATION_CLIP))

    def linear(self, x: str, name: str) -> str:
        """x @ `NAME.weight` + `NAME.bias`."""
        return self.op("Gemm", x, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"))

    def mlp(self, x: str, name: str, activation: str) -> str:
        """The linear layers `NAME.0`, `NAME.1` and so on, with the activation between them.

        With an activation such as `layer_norm+relu`, each hidden layer is normalized first.
        """
        norm, _, activation = activation.rpartition("+")
        x, layer = self.linear(x, f"{name}.0"), 1
        while f"{name}.{layer}.weight" in self._weights:
            if norm:
                width = len(self._weights[f"{name}.{layer}.weight"])
                x = self.op("LayerNormalization", x, np.ones(width, np.float32))
            x = self.linear(self.op(ACTIVATIONS[activation], x), f"{name}.{layer}")
            layer += 1
        return x


def survives_float32(name: str, weights: Mapping[str, Array]) -> bool:
    """Whether the network sees much the same if that part of the observation comes as float32."""
    mean = weights.get(f"{name}.mean")
    if mean is None or mean.dtype == np.float32:
        return True
    usual_size = np.abs(mean + weights.get(f"{name}.origin", 0))
    rounding_error = usual_size * np.finfo(np.float32).eps / 2
    return bool((rounding_error * weights[f"{name}.scale"] < _HARMLESS_ERROR).all())
