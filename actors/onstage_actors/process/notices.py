"""What an actor has to tell its supervisor, and the user, whose console that has."""

import os
import re
from typing import NamedTuple

_FRAMED = re.compile(rb"\x02(\d+) (.*?)\x03", re.DOTALL)
_COUNT = re.compile(rb"\x04(\d+)\x03")
_LONGEST = 1000
"""A pipe never splits a write this short."""


class Notice(NamedTuple):
    level: int
    """One of `logging`'s."""
    text: str


def send(report: int, notice: Notice) -> None:
    os.write(report, b"\x02%d %s\x03" % (notice.level, notice.text.encode()[:_LONGEST]))


def send_count(report: int, actors: int) -> None:
    """Says how many actors suit the machine."""
    os.write(report, b"\x04%d\x03" % actors)


def take_out_count(report: bytes) -> tuple[int, bytes]:
    """That number, or 0, and the rest of what a child has written."""
    return max(map(int, _COUNT.findall(report)), default=0), _COUNT.sub(b"", report)


def take_out(report: bytes) -> tuple[list[Notice], bytes]:
    """The notices among what a child has written, and the rest."""
    found = _FRAMED.findall(report)
    notices = [Notice(int(level), text.decode(errors="replace")) for level, text in found]
    return notices, _FRAMED.sub(b"", report)
