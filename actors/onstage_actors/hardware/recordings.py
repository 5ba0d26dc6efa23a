"""Reads a device's recordings as snippets of the run's own length."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onstage_actors.hardware.spool_files import read_spooled
from onstage_protos.data.snippets import Snippets, snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Orders


def read_recordings(files: Sequence[Path], orders: Orders, most_steps: int) -> Snippets:
    spec, parts, steps = None, [], 0
    for file in files:
        own, snippets, _ = read_spooled(file)
        if spec and not own.fits(spec):
            raise InputError(
                f"all recordings must have the same spaces, but {file} has {own}, and the "
                f"recordings before it have {spec}"
            )
        if (steps := steps + int(snippets["valid"].sum())) > most_steps:
            raise InputError(f"algo.demos have over {most_steps:,} steps. Raise algo.capacity")
        spec = spec or own
        parts.append(recut(snippets, snippet_dtype(spec, orders)))
    return np.concatenate(parts, dtype=parts[0].dtype)


def recut(snippets: Snippets, dtype: np.dtype[np.void]) -> Snippets:
    """Splits or pads each snippet to the length that `dtype` has."""
    before, after = snippets["valid"].shape[1], dtype["valid"].shape[0]
    starts = np.arange(0, before, after)[:, None]
    cut = np.zeros((len(snippets), len(starts)), dtype)
    for name in dtype.names or ():
        if shape := dtype[name].shape:
            last = snippets[name].shape[1] - 1
            cut[name] = snippets[name][:, np.minimum(starts + np.arange(shape[0]), last)]
    cut["valid"] &= starts + np.arange(after) < before
    cut["truncated"] |= starts + np.arange(after) == before - 1
    return cut[cut["valid"].any(axis=2)]
