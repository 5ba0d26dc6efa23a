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
        # What stays bound costs nothing from call to call, and binding is slow beside a small MLP.
        self._binding = self._session.io_binding()
        self._weights: Mapping[str, Array] | None = None
        self._inputs: dict[str, Array] = {}
        self._outputs: list[Array] = []

    def run(self, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> list[Array]:
        """The graph's outputs, in order. Each of its inputs is in `weights`, or else in `batch`."""
        if weights is not self._weights:
            self._bind_weights(weights)
        for name, buffer in self._inputs.items():
            if buffer.shape != batch[name].shape:
                return self._run_with_new_buffers(weights, batch)
            buffer[...] = batch[name]
        if not self._outputs:
            return self._run_with_new_buffers(weights, batch)
        self._run()
        return [output.copy() for output in self._outputs]

    def _bind_weights(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        for name in self._graph.inputs:
            if name in weights:
                self._binding.bind_cpu_input(name, np.asarray(weights[name], order="C"))

    def _run_with_new_buffers(
        self, weights: Mapping[str, Array], batch: Mapping[str, Array]
    ) -> list[Array]:
        """Runs on the first batch of its size, and keeps buffers for the next ones."""
        self._inputs, self._outputs = {}, []
        for name, port in self._graph.inputs.items():
            if name not in weights:
                self._inputs[name] = np.array(batch[name], port.dtype, order="C")
                self._binding.bind_cpu_input(name, self._inputs[name])
        for name in self._graph.outputs:
            self._binding.bind_output(name)
        self._run()
        self._outputs = self._binding.copy_outputs_to_cpu()
        for name, out in zip(self._graph.outputs, self._outputs, strict=True):
            self._binding.bind_output(name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return [output.copy() for output in self._outputs]

    def _run(self) -> None:
        try:
            self._session.run_with_iobinding(self._binding)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise InputError(f"ONNX Runtime can't run the graph: {error!s:.500}") from None


def import_runtime() -> Any:
    # ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


@functools.lru_cache(maxsize=8)
def _load(graph: Graph) -> Any:
    """Loading takes milliseconds, which a control loop does not have, so threads share this."""
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL
    try:
        return onnxruntime.InferenceSession(
            graph.data, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise InputError(f"ONNX Runtime can't load the graph: {error!s:.500}") from None
