"""The certificate and key with which a user's own processes authenticate on loopback.

They are one PEM file that only the user can read. Showing the certificate in a TLS handshake proves
that a server is the user's, and the secret, which is derived from the key, that a client is.
"""

import hashlib
import os
import ssl
from collections.abc import Callable
from pathlib import Path

from onstage_protos.rpc.tokens import Token, pin_of
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.file_lock import file_lock
from onstage_protos.runtime.folders import state_folder


def key_file() -> Path:
    """Named by the user, since `sudo` and containers can give two users one home."""
    return state_folder() / f"loopback-{os.geteuid()}.pem"


def user_token() -> Token | None:
    """None if there is no key yet, or if another user could have read or written it."""
    try:
        with key_file().open(encoding="ascii") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                return None
            certificate, footer, key = file.read().partition(ssl.PEM_FOOTER)
        pin = pin_of(ssl.PEM_cert_to_DER_cert(certificate + footer))
    except (OSError, ValueError):
        return None
    if not key.rstrip().endswith("-----END PRIVATE KEY-----"):
        return None
    return Token(hashlib.sha256(f"onstage token {key}".encode()).hexdigest(), pin)


def ensure_user_token(make_pem: Callable[[], bytes]) -> Token | None:
    """As `user_token`, but creates the key if there is none. None if it can't be kept private."""
    if token := user_token():
        return token
    file = key_file()
    try:
        with file_lock(file.with_suffix(".lock")):  # Another first run may be at it already.
            if not user_token():
                write_atomically(file, make_pem(), private=True)
    except OSError:
        return None
    return user_token()
