"""A level's plain text: a header and then objects, separated by `;`, each a list of `key,value`."""

import logging
import math
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.env")

ID, X, Y, FLIP_X, FLIP_Y, ROTATION = "1", "2", "3", "4", "5", "6"
SCALE, SCALE_X, SCALE_Y, NO_TOUCH = "32", "128", "129", "121"

_HEADER = re.compile(r"^k|,k[AS]\d+,")


class Entry(NamedTuple):
    """The header, or one object. `where` names it in a message."""

    where: str
    pairs: dict[str, str]

    @classmethod
    def parse(cls, text: str, where: str) -> Self:
        words = text.split(",")
        if len(words) % 2 and words.pop():  # A comma at the end does no harm.
            raise InputError(f"{where} ({text!r:.60}) is not a list of key,value")
        return cls(where, dict(zip(words[::2], words[1::2], strict=True)))

    def number(self, key: str, default: float | None = 0.0) -> float:
        """With no `default`, the key must be there."""
        if key not in self.pairs:
            if default is None:
                raise InputError(f"{self.where} has no key {key}")
            return default
        try:
            number = float(self.pairs[key])
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"{self.where} has {self.pairs[key]!r:.40} for key {key}, which is not a number"
            )
        return number

    def is_on(self, key: str) -> bool:
        return bool(self.pairs.get(key) and self.number(key))

    @property
    def id(self) -> int:
        return int(self.number(ID, None))


def read_entries(text: str) -> tuple[Entry, Iterator[Entry]]:
    """The header, which has no keys if the text has none, and the objects."""
    records = [record for record in "".join(text.split()).split(";") if record]
    if not records:
        raise InputError("it is empty")
    # A start position is an object that has the header's keys too.
    has_header = _HEADER.search(records[0]) and not records[0].startswith(f"{ID},")
    header = Entry.parse(records.pop(0) if has_header else "", "the header")
    for key in header.pairs:
        if found := re.fullmatch(r".+(kA\d+)", key):
            raise InputError(f"its header has other text before the key {found[1]}: {key!r:.60}")
    if not records:
        raise InputError("it has a header and no objects")
    return header, _objects(records, finished=text.rstrip().endswith(";"))


def _objects(records: list[str], finished: bool) -> Iterator[Entry]:
    """One at a time, since a level may have a million, nearly all decoration."""
    # Only the last object can have lost its end, and then it has lost its `;` too.
    whole = records if finished else records[:-1]
    for index, record in enumerate(whole, 1):
        yield Entry.parse(record, f"object {index}")
    if not finished:
        yield _unfinished_object(records[-1], whole)


def _unfinished_object(text: str, others: list[str]) -> Entry:
    """With no `;` after it, the last number may have lost digits. The other objects can tell."""
    last = Entry.parse(text, f"it is cut short: object {len(others) + 1}")
    for key in (X, Y):
        last.number(key, None)
    key, value = text.rstrip(",").split(",")[-2:]
    seen = {Entry.parse(other, "an object").pairs.get(key, "") for other in others}
    if value not in seen and any(other.startswith(value) for other in seen):
        raise InputError(
            f"it seems cut short: it ends in {text!r:.60}. If the level is complete, add a "
            "`;` at its end"
        )
    log.warning("The level does not end with `;`. Check that it has not been cut short.")
    return last
