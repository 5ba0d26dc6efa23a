"""The wire protocol's frames, for both ends. docs/wire-protocol.md describes them."""

import struct
import zlib
from enum import IntEnum, IntFlag
from typing import NamedTuple

WIRE_VERSION = 1
MAX_FRAME_BYTES = 1400
NUMBERS = 1 << 16

HEAD = struct.Struct("<BH")
LEASE = struct.Struct("<H")
INFO_HEAD = struct.Struct("<BHH")
STATE_HEAD = struct.Struct("<Bf")

_END, _ESCAPE = b"\xc0", b"\xdb"


class Kind(IntEnum):
    HELLO = 1
    COMMAND = 2
    POLL = 3
    STOP = 4
    RESET = 5
    INFO = 0x81
    STATE = 0x82


class Flag(IntFlag):
    STOPPED = 1
    EMERGENCY = 2
    RESETTING = 4
    TERMINATED = 8


class Frame(NamedTuple):
    kind: int
    number: int
    payload: bytes = b""

    def encode(self) -> bytes:
        body = HEAD.pack(self.kind, self.number) + self.payload
        body += zlib.crc32(body).to_bytes(4, "little")
        return _END + body.replace(_ESCAPE, b"\xdb\xdd").replace(_END, b"\xdb\xdc") + _END


def is_newer(number: int, than: int) -> bool:
    """Compares frame numbers, which wrap around."""
    return 0 < (number - than) % NUMBERS < NUMBERS // 2


class Decoder:
    """Finds the whole frames in a stream of bytes, and counts the rest in `bad`."""

    def __init__(self) -> None:
        self.bad = 0
        self._partial = b""

    def feed(self, data: bytes) -> list[Frame]:
        *pieces, self._partial = (self._partial + data).split(_END)
        if len(self._partial) > 2 * MAX_FRAME_BYTES:
            pieces.append(self._partial)
            self._partial = b""
        frames = []
        for piece in filter(None, pieces):
            body = piece.replace(b"\xdb\xdc", _END).replace(b"\xdb\xdd", _ESCAPE)
            whole = HEAD.size + 4 <= len(body) <= MAX_FRAME_BYTES
            if whole and zlib.crc32(body[:-4]) == int.from_bytes(body[-4:], "little"):
                kind, number = HEAD.unpack_from(body)
                frames.append(Frame(kind, number, body[HEAD.size : -4]))
            else:
                self.bad += 1
        return frames
