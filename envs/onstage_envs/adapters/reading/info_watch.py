"""Reads numbers from the `info` of Gymnasium envs, which may hold anything."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_MAX_DEPTH = 8
_MAX_SEEN = 200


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
    if not isinstance(info, Mapping):
        return math.nan
    for key in keys:
        if key in info and not math.isnan(number := to_number(info[key])):
            return number
    return math.nan


def reported_return(info: Any) -> float:
    """The episode's return as RecordEpisodeStatistics reports it, or NaN."""
    return reported(info.get("episode"), "r") if isinstance(info, Mapping) else math.nan


class SuccessReader:
    """Once an env has reported a success, an episode that reports none has failed."""

    def __init__(self) -> None:
        self._if_unreported = math.nan

    def read(self, info: Any) -> float:
        """From the info at an episode's end."""
        if math.isfinite(success := reported(info, "is_success", "success")):
            self._if_unreported = 0.0
            return success
        return self._if_unreported


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every number in a nested `info`, with its dotted address."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            if prefix.count(".") < _MAX_DEPTH:
                yield from _numbers(value, f"{prefix}{key}.")
        elif not math.isnan(number := to_number(value)):
            yield f"{prefix}{key}", number


class InfoWatch:
    """Tracks the number at one dotted address in each env's `info`.

    Attributes:
        last: [envs] the latest value at the address.
        seen: other addresses that held a number, to suggest if this one never does.
    """

    def __init__(self, address: str, envs: int) -> None:
        self.address = address
        self.last = np.full(envs, np.nan)
        self.seen: set[str] = set()
        self._found = False

    def update(self, env: int, info: Mapping[Any, Any]) -> None:
        if self._found:
            info = {key: info[key] for key in info if self.address.startswith(str(key))}
        for address, value in _numbers(info):
            if address == self.address:
                self.last[env] = value
                self._found = True
            elif len(self.seen) < _MAX_SEEN:
                self.seen.add(address)
