"""Gradient steps as CUDA graphs.

A small network's step is a hundred tiny kernels, and Python takes several times as long to launch
them as a GPU takes to run them. A graph launches them all at once.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map_only

Batch = TypeVar("Batch", bound=tuple[Any, ...])
Result = TypeVar("Result")

_GRAPHS_KEPT = 8


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class StepGraphs:
    """Takes steps as they are on a CPU, and on a GPU replays each kind once it has seen it twice.

    Args:
        can_record: false if the steps may do what a graph can't. They are then taken as they are.
        generators: those on the device that the steps draw from.
    """

    def __init__(
        self,
        device: torch.device,
        can_record: bool = True,
        generators: Sequence[torch.Generator] = (),
    ) -> None:
        self._generators = generators
        self._recordings: dict[Hashable, _Recording | None] = {}
        # Several ranks exchange gradients in the middle of a step.
        is_alone = not (distributed.is_available() and distributed.is_initialized())
        can_record = can_record and is_alone and device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if can_record else None

    def run(self, step: Callable[[Batch], Result], batch: Batch, kind: Hashable) -> Result:
        """As `step(batch)`, for a named tuple of tensors and Nones.

        The step must change tensors only in place, and read no tensor's value in Python.

        Args:
            kind: differs whenever anything in Python does that the step depends on.
        """
        if self._stream is None:
            return step(batch)
        columns = [column for column in batch if column is not None]
        key = (kind, *(column.shape for column in columns))
        if key not in self._recordings:  # A first step may set things up, which can't be recorded.
            self._recordings[key] = None
            with self._on_own_stream():
                return step(batch)
        recording = self._recordings[key] or self._record(step, batch, key)
        torch._foreach_copy_(recording.inputs, columns)
        recording.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, recording.result)

    def _record(self, step: Callable[[Batch], Any], batch: Batch, key: Hashable) -> _Recording:
        inputs = tree_map_only(Tensor, Tensor.clone, batch)
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        # They can share their working memory, as every result is copied out at once.
        pool = next((kept.graph.pool() for kept in self._recordings.values() if kept), None)
        with self._on_own_stream():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                result = step(inputs)
            finally:
                graph.capture_end()
        recording = _Recording(graph, [column for column in inputs if column is not None], result)
        latest = list(self._recordings.items())[-_GRAPHS_KEPT:]
        self._recordings = dict(latest) | {key: recording}
        return recording

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """CUDA can't record its default stream."""
        assert self._stream is not None
        default = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(default)
        with torch.cuda.stream(self._stream):
            yield
        default.wait_stream(self._stream)
