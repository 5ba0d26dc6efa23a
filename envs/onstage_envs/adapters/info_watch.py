"""Reading numbers from the `info` of Gymnasium envs, which may hold anything."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_MAX_DEPTH, _MAX_SEEN = 8, 200


def to_number(value: Any) -> float:
    """The mean of an array, a tensor or a list. NaN for anything that holds no numbers."""
    try:
        if isinstance(value, float | int | np.floating | np.integer | np.bool_):
            return float(value)
        is_tensor = hasattr(value, "tolist") and not isinstance(value, np.ndarray)
        array = np.asarray(value.tolist() if is_tensor else value)
    except (ValueError, TypeError, OverflowError, RuntimeError):
        return math.nan
    return float(array.mean()) if array.size and array.dtype.kind in "biuf" else math.nan


def reported(info: Any, *keys: str) -> float:
    """The first number under one of `keys`, or NaN."""
    for key in keys if isinstance(info, Mapping) else ():
        if key in info and not math.isnan(number := to_number(info[key])):
            return number
    return math.nan


def reported_return(info: Any) -> float:
    """As RecordEpisodeStatistics gives it at an episode's end, or NaN."""
    return reported(info.get("episode"), "r") if isinstance(info, Mapping) else math.nan


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}.") if prefix.count(".") < _MAX_DEPTH else ()
        elif not math.isnan(number := to_number(value)):
            yield f"{prefix}{key}", number


class InfoWatch:
    """`last` is each env's latest value at the address. `seen` are other addresses."""

    def __init__(self, address: str, envs: int) -> None:
        self.address, self.last, self.seen = address, np.full(envs, np.nan), set[str]()
        self._resolved = False

    def look(self, env: int, info: Mapping[Any, Any]) -> None:
        if self._resolved:
            info = {key: info[key] for key in info if self.address.startswith(str(key))}
        for address, value in _numbers(info):
            if address == self.address:
                self.last[env], self._resolved = value, True
            elif len(self.seen) < _MAX_SEEN:
                self.seen.add(address)
