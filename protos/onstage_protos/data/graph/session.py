"""Runs a graph in ONNX Runtime, on the calling thread."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.graph.graph import Graph, to_tensor
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_FATAL = 4
"""ONNX Runtime's level of logging. Its errors are raised as well, so they need not be printed."""

_LEAST_ROWS_TO_RELOAD, _LEAST_KERNEL_SIZE_TO_RELOAD = 4, 4096
"""Convolutions are twice as quick with constant weights, which ONNX Runtime can rearrange. Loading
the graph with them takes a millisecond, which a device's loop lacks, and a tiny kernel never saves.
"""


class Session:
    """For one thread. Raises InputError for a graph that ONNX Runtime can't load or run."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._general = _load_once(graph)
        self._convolves = any(node.op_type == "Conv" for node in graph.proto.node)
        self._weights: Mapping[str, Array] | None = None
        self._use(self._general)

    def _use(self, session: Any) -> None:
        self._session = session
        # What stays bound costs nothing from call to call, and binding is slow beside a small MLP.
        self._binding = session.io_binding()
        self._inputs: dict[str, Array] = {}
        self._outputs: list[Array] = []

    def run(self, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> list[Array]:
        """The graph's outputs, in order. Each of its inputs is in `weights`, or else in `batch`."""
        if weights is not self._weights:
            self._take_up(weights, batch)
        for name, buffer in self._inputs.items():
            if buffer.shape != batch[name].shape:
                return self._run_with_new_buffers(weights, batch)
            buffer[...] = batch[name]
        if not self._outputs:
            return self._run_with_new_buffers(weights, batch)
        self._run()
        return [output.copy() for output in self._outputs]

    def _take_up(self, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> None:
        self._weights = weights
        used = {name: weights[name] for name in self._graph.inputs if name in weights}
        if self._convolves and _gains_from_constants(used, batch):
            # Matrices gain little, and are most of the weights.
            constants = {name: used.pop(name) for name in list(used) if used[name].ndim != 2}
            self._use(_load(_with_constants(self._graph, constants)))
        elif self._session is not self._general:
            self._use(self._general)
        for name, weight in used.items():
            self._binding.bind_cpu_input(name, np.asarray(weight, order="C"))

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


def _gains_from_constants(weights: Mapping[str, Array], batch: Mapping[str, Array]) -> bool:
    rows = max(map(len, batch.values()), default=0)
    kernels = sum(weight.size for weight in weights.values() if weight.ndim == 4)
    return rows >= _LEAST_ROWS_TO_RELOAD and kernels >= _LEAST_KERNEL_SIZE_TO_RELOAD


def _with_constants(graph: Graph, constants: Mapping[str, Array]) -> bytes:
    """The graph, with those values in place of some of its inputs."""
    model = onnx_pb2.Model.FromString(graph.data)
    del model.graph.input[:]
    model.graph.input.extend(value for value in graph.proto.input if value.name not in constants)
    model.graph.initializer.extend(to_tensor(name, value) for name, value in constants.items())
    return model.SerializeToString()


def import_runtime() -> Any:
    # ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


@functools.lru_cache(maxsize=8)
def _load_once(graph: Graph) -> Any:
    """Loading takes milliseconds, which a control loop does not have, so threads share this."""
    return _load(graph.data)


def _load(model: bytes) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise InputError(f"ONNX Runtime can't load the graph: {error!s:.500}") from None
