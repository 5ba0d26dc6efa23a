"""Tokens: a shared secret, and optionally a pin, which is a hash of the server's certificate."""

import functools
import hashlib
import os
import re
from dataclasses import dataclass, field
from typing import Self

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.text import decode

_PINNED = re.compile(r"pin-([0-9a-f]{32})-(.+)")


def pin_of(certificate: bytes) -> str:
    """The first half of the SHA-256 of a certificate in DER form."""
    return hashlib.sha256(certificate).hexdigest()[:32]


@functools.lru_cache(256)
def proof_of(secret: str, pin: str) -> str:
    """Ties a certificate to a secret. Anyone may see it, so the hash is slow to resist guessing."""
    salt = f"onstage {pin}".encode()
    digest = hashlib.scrypt(secret.encode(), salt=salt, n=1 << 15, r=8, p=1, maxmem=1 << 26)
    return digest.hex()[:64]


@dataclass(frozen=True)
class Token:
    """Written as `SECRET`, or as `pin-PIN-SECRET`."""

    secret: str = field(repr=False)
    pin: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        pinned = _PINNED.fullmatch(text)
        return cls(pinned[2], pinned[1]) if pinned else cls(text)

    def reveal(self) -> str:
        return f"pin-{self.pin}-{self.secret}" if self.pin else self.secret


def check_token(given: str | None) -> Token | None:
    """The token to use: the one given, or else ONSTAGE_TOKEN, or else ONSTAGE_TOKEN_FILE's."""
    text = (given or os.environ.get("ONSTAGE_TOKEN") or _from_file()).strip()
    if not re.fullmatch(r"[ -~]{0,1000}", text):
        raise InputError("a token must be printable ASCII, and at most 1,000 characters")
    return Token.parse(text) if text else None


def _from_file() -> str:
    if not (path := os.environ.get("ONSTAGE_TOKEN_FILE")):
        return ""
    try:
        with user_path(path).open("rb") as file:
            data = file.read(4096)
    except OSError as error:
        raise InputError(f"can't read ONSTAGE_TOKEN_FILE, {path}: {error.strerror}") from None
    if not (text := decode(data).strip()):
        raise InputError(f"ONSTAGE_TOKEN_FILE, {path}, is empty")
    return text
