"""HOST:PORT, as users type it."""

import ipaddress
import re
from typing import NamedTuple, Self

from onstage_protos.errors import InputError

_FORM = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        if not match or int(match[3]) > 65535:
            raise InputError(f"bad address '{text}': write HOST:PORT, such as 127.0.0.1:7600")
        return cls(match[1] or match[2], int(match[3]))

    @classmethod
    def parse_loopback(cls, text: str) -> Self:
        """For gRPC, which has no TLS here and so must not leave the machine."""
        address = cls.parse(text)
        if address.host.lower() == "localhost":
            return cls("127.0.0.1", address.port)
        try:
            if ipaddress.ip_address(address.host).is_loopback:
                return address
        except ValueError:
            pass
        raise InputError(
            f"'{text}' is not a loopback address. Actors and the learner talk without TLS, so use "
            "127.0.0.1, and reach another machine through a tunnel (ssh -L)"
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
