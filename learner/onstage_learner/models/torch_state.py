"""The settings of torch that hold for a whole thread or process, which may be the caller's."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

import torch

_OMP_PAUSE_SOFT = 1


@contextlib.contextmanager
def torch_set_up(threads: int) -> Iterator[None]:
    """For training, and afterwards as it was."""
    threads_before, flushed_before = torch.get_num_threads(), _flushes_denormals()
    torch.set_num_threads(threads)
    # Adam's moments for inputs that are mostly zero decay into denormals, which are very slow.
    _flush_denormals(True)
    try:
        with plain_attention(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        _flush_denormals(flushed_before)
        torch.set_num_threads(threads_before)


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """Turns off torch's fused attention layers, which have no ONNX form and round masks."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def quickest_type(precision: str, device: torch.device) -> torch.dtype:
    """The type that `algo.precision` names. `auto` is bfloat16 on a CPU that multiplies in it."""
    if precision != "auto":
        return getattr(torch, precision)
    return torch.bfloat16 if device.type == "cpu" and _cpu_has_bfloat16() else torch.float32


def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # Older torch has no public way to ask.


def _flush_denormals(on: bool) -> None:
    """OpenMP's workers keep the mode that they began with, so they are made to begin again."""
    torch.set_flush_denormal(on)
    if end_workers := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        end_workers(_OMP_PAUSE_SOFT)


def _flushes_denormals() -> bool:
    """Torch has no getter for this."""
    return sys.float_info.min / 2 == 0
