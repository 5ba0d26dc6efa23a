"""The files of a spool or a recording: a tensor for each column, whichever columns those are."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onstage_protos.data import frames, tensor_file
from onstage_protos.data.snippets import (
    Snippets,
    from_columns,
    from_tensors,
    snippet_dtype,
    to_columns,
    to_tensors,
    upgrade_format_1,
)
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.errors import UNREADABLE
from onstage_protos.v1.learner_pb2 import Orders

SPOOL_FORMAT = 2

_MAX_IMAGE_BYTES = 1 << 30
"""Of one column of a file, unpacked. A device writes several files a second."""

SAMPLED = {"action": "sampled_action", "log_prob": "sampled_log_prob"}
"""The first columns are about the applied action. The second are the same for the policy's own."""


class Spooled(NamedTuple):
    spec: EnvSpec
    snippets: Snippets
    run: str | None = None
    """The id of the run that they were made for. A recording has none, nor has format 1."""

    def to_bytes(self) -> bytes:
        columns = to_tensors(to_columns(frames.pack(self.snippets)))
        spec = self.spec.model_dump(mode="json", exclude_defaults=True)
        return tensor_file.dumps("spool", SPOOL_FORMAT, {"run": self.run, "spec": spec}, columns)


def read_spooled(path: Path) -> Spooled:
    description, tensors = tensor_file.read(path, {"spool": SPOOL_FORMAT})
    try:
        columns = {name: _unpacked(column) for name, column in from_tensors(tensors).items()}
        spec, (count, length) = EnvSpec.model_validate(description["spec"]), columns["valid"].shape
        if description["format"] == 1:
            columns = upgrade_format_1(columns, spec)
        snippets = from_columns(dict(sorted(columns.items())))
        whole = count and has_columns(snippets, snippet_dtype(spec, Orders(snippet_length=length)))
    except UNREADABLE:
        whole = False
    if not whole:
        raise DamagedError(f"{path} holds no snippets")
    return Spooled(spec, snippets, description.get("run"))


def _unpacked(column: Array) -> Array:
    if not column.dtype.hasobject:
        return column
    if len(column) * math.prod(frames.shape_of(column[0])) > _MAX_IMAGE_BYTES:
        raise ValueError("it has too many images")
    return frames.unpack_column(column)


def has_columns(snippets: Snippets, dtype: np.dtype[Any]) -> bool:
    """Whether they have every column of `dtype`, in its shape."""
    own = snippets.dtype
    return all(
        name in (own.names or ()) and own[name].shape == dtype[name].shape
        for name in dtype.names or ()
    )


def with_samples(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The columns that a device spools, for a run whose snippets have `dtype`."""
    columns = [(name, dtype[name]) for name in dtype.names or ()]
    return np.dtype(columns + [(sampled, dtype[name]) for name, sampled in SAMPLED.items()])


def for_learner(spooled: Snippets, dtype: np.dtype[Any], orders: Orders) -> Snippets:
    """Spooled snippets with the run's columns, and with the action that it is to learn from.

    A policy gradient is right only for actions that the policy drew. So to an on-policy learner
    the limits and any takeover are part of the env, and the action is the sample that went in.

    SAC and TD3 need the limits to be part of the env too. A critic that saw no action past the
    limits would only guess its value, and the policy would settle there and stop exploring.

    Other algorithms get the applied action, because a Q-function values what was really done.
    """
    snippets = np.zeros(len(spooled), dtype)
    for name in dtype.names or ():
        snippets[name] = spooled[name]
    if SAMPLED["action"] not in (spooled.dtype.names or ()):  # Format 1 did not keep the samples.
        if orders.on_policy:
            snippets["version"] = 0  # This makes its steps stale.
    elif orders.on_policy or orders.learns_the_limits:
        steps = orders.on_policy | ~(spooled["taken_over"] | spooled["late"])
        for name, sampled in SAMPLED.items():
            snippets[name][steps] = spooled[sampled][steps]
    return snippets
