"""What an actor has to tell the user, whose console is the parent process's."""

import os
import re
from typing import NamedTuple

_FRAMED = re.compile(rb"\x02(\d+) (.*?)\x03", re.DOTALL)
_LONGEST = 1000
"""A pipe never splits a write this short."""


class Notice(NamedTuple):
    level: int
    """One of `logging`'s."""
    text: str


def send(report: int, notice: Notice) -> None:
    os.write(report, b"\x02%d %s\x03" % (notice.level, notice.text.encode()[:_LONGEST]))


def take_out(report: bytes) -> tuple[list[Notice], bytes]:
    """The notices among what a child has written, and the rest."""
    found = _FRAMED.findall(report)
    notices = [Notice(int(level), text.decode(errors="replace")) for level, text in found]
    return notices, _FRAMED.sub(b"", report)
