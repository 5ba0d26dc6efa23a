"""Runs a graph in ONNX Runtime, on the calling thread."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_FATAL = 4
"""ONNX Runtime's level of logging. Its errors are raised as well, so they need not be printed."""


class Session:
    """For one thread. Raises InputError for a graph that ONNX Runtime can't load or run."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._session = _load(graph)
        # Bound weights cost nothing from call to call, which saves a third of a small MLP's time.
        self._binding = self._session.io_binding()
        self._weights: Mapping[str, Array] | None = None
        self._batched: list[tuple[str, np.dtype[Any]]] = []

    def run(self, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> list[Array]:
        """The graph's outputs, in order. Each of its inputs is in `weights`, or else in `batch`."""
        if weights is not self._weights:
            self._bind(weights)
        for name, dtype in self._batched:
            self._binding.bind_cpu_input(name, np.asarray(batch[name], dtype, order="C"))
        for name in self._graph.outputs:
            self._binding.bind_output(name)
        try:
            self._session.run_with_iobinding(self._binding)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise InputError(f"ONNX Runtime can't run the graph: {error!s:.500}") from None
        return self._binding.copy_outputs_to_cpu()

    def _bind(self, weights: Mapping[str, Array]) -> None:
        self._weights, self._batched = weights, []
        for name, port in self._graph.inputs.items():
            if name in weights:
                self._binding.bind_cpu_input(name, np.asarray(weights[name], order="C"))
            else:
                self._batched.append((name, port.dtype))


@functools.lru_cache(maxsize=8)
def _load(graph: Graph) -> Any:
    """Loading takes milliseconds, which a control loop does not have, so threads share this."""
    # ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL
    try:
        return onnxruntime.InferenceSession(
            graph.data, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise InputError(f"ONNX Runtime can't load the graph: {error!s:.500}") from None
