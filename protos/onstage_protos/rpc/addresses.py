"""HOST:PORT, as users type it."""

import ipaddress
import re
from typing import NamedTuple, Self

from onstage_protos.runtime.errors import InputError

_FORM = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        labels = match[2].removesuffix(".").split(".") if match and match[2] else []
        if not match or int(match[3]) > 65535 or not all(0 < len(label) < 64 for label in labels):
            raise InputError(f"bad address '{text}': write HOST:PORT, such as 127.0.0.1:7600")
        host = match[1] or match[2]
        return cls("127.0.0.1" if host.lower() == "localhost" else host, int(match[3]))

    @classmethod
    def parse_remote(cls, text: str) -> Self:
        """As `parse`, for an address to connect to. Port 0 is refused."""
        address = cls.parse(text)
        if address.port == 0:
            raise InputError(f"bad address '{text}': nothing listens on port 0")
        return address

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def is_everywhere(self) -> bool:
        """Whether it is the wildcard address, which listens on every interface."""
        return self.host in ("0.0.0.0", "::")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
