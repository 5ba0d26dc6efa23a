"""A level, and its plain text: a header and then objects, each a list of `key,value`."""

import logging
import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from onstage_envs.dash.objects import SHAPES, SPEEDS
from onstage_protos.errors import InputError

log = logging.getLogger("onstage.env")

MAX_OBJECTS = 100_000
"""That take part in play. Decoration is bounded only by the size of the file."""
MAX_COORDINATE = 500_000

_RUN_OUT = 300.0
_HEADER_SPEEDS = (SPEEDS[1], SPEEDS[0], SPEEDS[2], SPEEDS[3])
_MODES = ("cube", "ship", "ball", "ufo", "wave", "robot", "spider", "swing")
_UNBUILT_PORTALS = dict(zip((47, 111, 660, 745, 1331, 1933), _MODES[2:], strict=True))
_HEADER = re.compile(r"^k|,k[AS]\d+,")
_BUILT = "and only cube and ship are built"


class Placed(NamedTuple):
    id: int
    x: float
    y: float
    rotation: float = 0.0


@dataclass(frozen=True)
class Level:
    objects: tuple[Placed, ...]
    """Decoration included."""
    ship: bool = False
    speed: float = SPEEDS[1]

    @cached_property
    def length(self) -> float:
        return max(0.0, *(placed.x for placed in self.objects)) + _RUN_OUT

    @cached_property
    def in_play(self) -> list[Placed]:
        """The objects that are not decoration, from left to right."""
        known = (placed for placed in self.objects if placed.id in SHAPES)
        return sorted(known, key=lambda placed: (placed.x, placed.y, placed.id))

    def unknown_ids(self) -> Counter[int]:
        return Counter(placed.id for placed in self.objects if placed.id not in SHAPES)

    def to_text(self) -> str:
        """Keeps of the decoration only what sets the level's length."""
        last = max(self.objects, key=lambda placed: (placed.x, placed.id in SHAPES))
        records = [f"kA2,{self.ship:d},kA4,{_HEADER_SPEEDS.index(self.speed)}"]
        for placed in self.in_play + [last] * (last.id not in SHAPES):
            turn = f",6,{placed.rotation:.10g}" if placed.rotation else ""
            records.append(f"1,{placed.id},2,{placed.x:.10g},3,{placed.y:.10g}{turn}")
        return ";".join(records) + ";"

    @classmethod
    def from_text(cls, text: str) -> Self:
        records = [record for record in "".join(text.split()).split(";") if record]
        if not records:
            raise InputError("it is empty")
        header = _pairs(records.pop(0), "the header") if _HEADER.search(records[0]) else {}
        mode, speed = (_number(header, key, "the header", 0) for key in ("kA2", "kA4"))
        if mode not in (0, 1):
            name = _MODES[int(mode)] if mode in range(len(_MODES)) else f"number {mode:g}"
            raise InputError(f"it starts in {name} mode (kA2), {_BUILT}")
        if speed not in range(len(_HEADER_SPEEDS)):
            raise InputError(f"its speed (kA4) is {speed:g}, and only 0 to 3 are built")
        if not records:
            raise InputError("it has a header and no objects")
        # Only the last object can have lost its end, and then it has lost its `;` too.
        whole = len(records) - (not text.rstrip().endswith(";"))
        objects = tuple(_place(record, i, i <= whole) for i, record in enumerate(records, 1))
        if whole < len(objects):
            _check_the_end(records[-1], records[:-1])
        level = cls(objects, bool(mode), _HEADER_SPEEDS[int(speed)])
        if len(level.in_play) > MAX_OBJECTS:
            raise InputError(
                f"it has {len(level.in_play):,} objects in play, and the limit is {MAX_OBJECTS:,}"
            )
        return level


def _pairs(record: str, where: str) -> dict[str, str]:
    words = record.split(",")
    if len(words) % 2 and words.pop():  # A comma at the end does no harm.
        raise InputError(f"{where} ({record!r:.60}) is not a list of key,value")
    return dict(zip(words[::2], words[1::2], strict=True))


def _number(pairs: dict[str, str], key: str, where: str, default: float | None = None) -> float:
    if key not in pairs and default is None:
        raise InputError(f"{where} has no key {key}")
    try:
        number = float(pairs.get(key, default or 0))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{where} has {pairs[key]!r:.40} for key {key}, which is not a number")
    return number


def _check_the_end(last: str, others: list[str]) -> None:
    """With no `;` after it, the last number may have lost digits. The other objects can tell."""
    key, value = last.rstrip(",").split(",")[-2:]
    seen = {_pairs(record, "an object").get(key, "") for record in others}
    if value not in seen and any(other.startswith(value) for other in seen):
        raise InputError(
            f"it seems cut short: it ends in {last!r:.60}. If that is whole, put a `;` after it"
        )
    log.warning("The level does not end with `;`. Check that it has not been cut short.")


def _place(record: str, index: int, whole: bool) -> Placed:
    where = f"object {index}" if whole else f"it is cut short: object {index}"
    pairs = _pairs(record, where)
    # The game leaves out a coordinate that is zero.
    x, y = (_number(pairs, key, where, 0 if whole else None) for key in "23")
    placed = Placed(int(_number(pairs, "1", where)), x, y, _number(pairs, "6", where, 0))
    if max(abs(x), abs(y)) > MAX_COORDINATE:
        raise InputError(f"{where} is at ({x:g}, {y:g}), and the limit is {MAX_COORDINATE:,}")
    if placed.id in _UNBUILT_PORTALS:
        raise InputError(f"it needs {_UNBUILT_PORTALS[placed.id]} mode from x = {x:g}, {_BUILT}")
    return placed
