"""Level files in their three forms: plain, packed (gzip, then URL-safe base64), and `.gmd`."""

import base64
import binascii
import gzip
import html
import re
import zlib
from pathlib import Path

from onstage_envs.tasks.dash.levels.level import Level
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.text import decode

MAX_BYTES = 32 << 20
"""Of a file, and of its text once unpacked."""

_TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 20} MiB"
_K4 = re.compile(r"<(?:k|key)>\s*k4\s*</(?:k|key)>\s*<(?:s|string)>([^<]*)(</)?")


def read_level(path: Path) -> Level:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"it {_TOO_LARGE}")
        return _parse(_text(_inflate(data) if data.startswith(b"\x1f\x8b") else data))
    except OSError as error:
        raise InputError(f"can't read the level {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"can't use the level {path}: {error}") from None


def _parse(text: str) -> Level:
    if text.lstrip().startswith("<"):
        found = _K4.search(text)
        if found is None:
            raise InputError("it is a plist with no level under the key k4")
        if not found[2]:
            raise InputError("it is cut short, inside the key k4")
        text = html.unescape(found[1])
    if text.strip() and "," not in text:
        text = _text(_from_base64(text))
    return Level.from_text(text)


def pack(level: Level) -> str:
    return base64.urlsafe_b64encode(gzip.compress(level.to_text().encode(), mtime=0)).decode()


def unpack(copy: str) -> Level:
    """The inverse of `pack`."""
    return Level.from_text(_text(_from_base64(copy)), stored=True)


def _from_base64(text: str) -> bytes:
    letters = "".join(text.split()).rstrip("=")
    if not re.fullmatch(r"[\w+/-]+", letters, re.ASCII):
        raise InputError("it is not key,value text, base64 or a .gmd plist")
    try:
        return _inflate(base64.urlsafe_b64decode(letters + "=" * (-len(letters) % 4)))
    except binascii.Error:
        raise InputError("its base64 is cut short") from None


def _inflate(data: bytes) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip, or the zlib of older levels.
    try:
        text = stream.decompress(data, MAX_BYTES + 1)
    except zlib.error:
        raise InputError("it is not key,value text, and its gzip data is damaged") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"unpacked, it {_TOO_LARGE}")
    if not stream.eof:
        raise InputError("its gzip data is cut short")
    return text


def _text(data: bytes) -> str:
    return decode(data).rstrip("\0\x1a")  # Some tools end a file with these.
