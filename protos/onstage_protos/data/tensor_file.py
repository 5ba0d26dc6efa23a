"""Safetensors files with a kind, a format version, a JSON description and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from onstage_protos.runtime.errors import UNREADABLE, InputError

Tensors = dict[str, NDArray[Any]]


class DamagedError(InputError):
    """A file that is cut short, altered, or not Onstage's at all."""


def _checksum(header: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    crc = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{tensor.dtype.str}{tensor.shape}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def dumps(kind: str, version: int, description: Mapping[str, Any], tensors: Tensors) -> bytes:
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    header = json.dumps({"kind": kind, "format": version, **description})
    # One entry, since safetensors writes several in no fixed order.
    return safetensors.numpy.save(tensors, {"onstage": f"{_checksum(header, tensors)} {header}"})


def loads(data: bytes, source: str, formats: Mapping[str, int]) -> tuple[dict[str, Any], Tensors]:
    """Returns the description and the tensors.

    Args:
        source: names the file in errors.
        formats: the kinds that the caller takes, each with the newest format that it reads.
    """
    try:
        tensors = safetensors.numpy.load(data)
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        checksum, header = metadata["onstage"].split(" ", 1)
        description = json.loads(header)
        kind, version = str(description["kind"]), int(description["format"])
    except (safetensors.SafetensorError, *UNREADABLE):
        raise DamagedError(f"{source} is damaged, or is not an Onstage file") from None
    if checksum != _checksum(header, tensors):
        raise DamagedError(f"{source} is damaged: its checksum does not match")
    if kind not in formats:
        raise InputError(f"{source} is a {kind}, not a {' or '.join(formats)}")
    if version > formats[kind]:
        raise InputError(
            f"{source} has format {version}, and this Onstage reads up to {formats[kind]}. "
            "Upgrade Onstage"
        )
    return description, tensors


def read(path: Path, formats: Mapping[str, int]) -> tuple[dict[str, Any], Tensors]:
    try:
        return loads(path.read_bytes(), str(path), formats)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
