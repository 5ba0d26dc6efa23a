"""Level files in their three forms: plain, packed (gzip, then URL-safe base64), and `.gmd`."""

import base64
import binascii
import codecs
import gzip
import html
import logging
import re
import zlib
from pathlib import Path

from onstage_envs.dash.level import Level
from onstage_protos.errors import InputError

log = logging.getLogger("onstage.env")

MAX_BYTES = 32 << 20
"""Of a file, and of its text once unpacked."""

_TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 20} MiB"
_K4 = re.compile(r"<(?:k|key)>\s*k4\s*</(?:k|key)>\s*<(?:s|string)>([^<]*)(</)?")


def read_level(path: Path) -> Level:
    """Reports the ids that it passes over."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"it {_TOO_LARGE}")
        level = parse_level(_decode(_inflate(data) if data.startswith(b"\x1f\x8b") else data))
    except OSError as error:
        raise InputError(f"can't read the level {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"can't use the level {path}: {error}") from None
    if unknown := level.unknown_ids():
        counts = [f"{id} (x{count:,})" for id, count in unknown.most_common(12)]
        log.warning(
            "%s: %s of %s objects have unknown ids, and are taken for decoration: %s.",
            path.name,
            f"{unknown.total():,}",
            f"{len(level.objects):,}",
            ", ".join(counts + ["..."] * (len(unknown) > len(counts))),
        )
    return level


def parse_level(text: str) -> Level:
    if text.lstrip().startswith("<"):
        found = _K4.search(text)
        if found is None:
            raise InputError("it is a plist with no level under the key k4")
        if not found[2]:
            raise InputError("it is cut short, inside the key k4")
        text = html.unescape(found[1])
    if text.strip() and "," not in text:
        text = _decode(_unpack(text))
    return Level.from_text(text)


def pack(level: Level) -> str:
    return base64.urlsafe_b64encode(gzip.compress(level.to_text().encode(), mtime=0)).decode()


def _unpack(text: str) -> bytes:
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


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # All that matters is ASCII, so a level's name may be in any encoding.
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace").rstrip("\0\x1a")
