"""Reads a setting that gives a value for each joint: in a list, or by the joints' names."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from onstage_protos.runtime.errors import InputError, suggestion


class JointNames(NamedTuple):
    legs: list[list[str]]
    upper_body: list[str]
    drives_upper_body: bool

    @property
    def in_legs(self) -> list[str]:
        return [name for leg in self.legs for name in leg]

    @property
    def driven(self) -> list[str]:
        """In the order of the action."""
        return self.in_legs + (self.upper_body if self.drives_upper_body else [])

    def values(self, given: Any, setting: str) -> dict[str, Any]:
        """By joint, for those joints that the setting covers."""
        every = self.in_legs + self.upper_body
        if given is None:
            return {}
        if isinstance(given, Mapping):
            return by_pattern(given, every, setting)
        if not isinstance(given, Sequence):
            return dict.fromkeys(every, given)
        if len(given) == 1:
            return dict.fromkeys(every, given[0])
        if len(given) == len(self.legs[0]):
            return {name: x for leg in self.legs for name, x in zip(leg, given, strict=True)}
        if len(given) in (len(self.in_legs), len(self.driven)):
            return dict(zip(self.driven, given, strict=False))
        raise InputError(
            f"{setting} has {len(given)} numbers. Give one, one for each of a leg's "
            f"{len(self.legs[0])} joints, one for each of the {len(self.driven)} driven joints, or "
            "numbers by joint name"
        )


def by_pattern(given: Mapping[str, Any], names: list[str], setting: str) -> dict[str, Any]:
    """Where several patterns match a joint, the most specific wins: that which matches fewest."""
    matches = {}
    for pattern in given:
        exact = [pattern] if pattern in names else []
        matches[pattern] = exact or [name for name in names if fnmatchcase(name, pattern)]
        if not matches[pattern]:
            hint = suggestion(pattern, names) or f" The joints are {', '.join(names)}."
            raise InputError(f"no joint with a motor matches '{pattern}', in {setting}.{hint}")
    broadest_first = sorted(given, key=lambda pattern: (-len(matches[pattern]), pattern))
    return {name: given[pattern] for pattern in broadest_first for name in matches[pattern]}
