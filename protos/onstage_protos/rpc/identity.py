"""A server's TLS certificate, and the token that it requires. Both are generated if not given."""

import datetime
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token, pin_of
from onstage_protos.rpc.user_key import ensure_user_token, key_file
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import PathLike, user_path

_MAX_PEM_BYTES = 1 << 20


@dataclass(frozen=True)
class Certificate:
    """`chain` and `key` are PEM."""

    chain: bytes
    key: bytes = field(repr=False)
    pin: str

    @classmethod
    def given(cls, cert: PathLike | None, key: PathLike | None) -> Self | None:
        """From --tls-cert and --tls-key."""
        if key and not cert:
            raise InputError("--tls-key needs --tls-cert")
        try:
            return cls.read(user_path(cert), user_path(key or cert)) if cert else None
        except OSError as error:
            raise InputError(f"can't read {error.filename}: {error.strerror}") from None

    @classmethod
    def read(cls, chain_file: Path, key_file: Path) -> Self:
        from cryptography import exceptions, x509
        from cryptography.hazmat.primitives import serialization as forms

        try:
            chain = x509.load_pem_x509_certificates(_read(chain_file))
        except ValueError:
            raise InputError(f"{chain_file} holds no certificate in PEM form") from None
        try:
            key = forms.load_pem_private_key(_read(key_file), password=None)
        except (ValueError, TypeError, exceptions.UnsupportedAlgorithm):
            raise InputError(
                f"{key_file} holds no private key in PEM form, or the key has a password"
            ) from None
        if key.public_key() != chain[0].public_key():
            raise InputError(f"{key_file} is not the key of the first certificate in {chain_file}")
        if (end := chain[0].not_valid_after_utc) < datetime.datetime.now(datetime.UTC):
            raise InputError(f"the certificate in {chain_file} expired on {end:%Y-%m-%d}")
        if not any(isinstance(e.value, x509.SubjectAlternativeName) for e in chain[0].extensions):
            raise InputError(f"the certificate in {chain_file} names no host in a subjectAltName")
        return cls(
            b"".join(link.public_bytes(forms.Encoding.PEM) for link in chain),
            key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()),
            pin_of(chain[0].public_bytes(forms.Encoding.DER)),
        )

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials([(self.key, self.chain)])


@dataclass(frozen=True)
class Identity:
    token: Token | None = None
    """The token that clients must be given."""
    certificate: Certificate | None = None
    user_token: Token | None = None
    """Replaces `token` where only this user is let in. Clients derive it from the user's key."""

    def to_listen_on(self, address: Address | None, folder: Path) -> "Identity":
        """This identity with both a token and a certificate, for a server at `address`.

        On loopback, if neither is given, both come from the user's own key. Otherwise a missing
        part is read from `folder`, where it is generated the first time.
        """
        if self.user_token:
            return self
        for_this_user = self == Identity() and (address is None or address.is_loopback)
        if for_this_user and (user_token := ensure_user_token(_self_signed)):
            return Identity(None, Certificate.read(key_file(), key_file()), user_token)
        folder.mkdir(mode=0o700, exist_ok=True)
        token, certificate = self.token, self.certificate
        if token is None:
            file = folder / "token"
            if not file.exists():
                write_atomically(file, secrets.token_hex(16).encode() + b"\n", private=True)
            if not (token := stored_token(folder)):
                raise InputError(f"{file} is empty. Delete it to have a new token made")
        if certificate is None:
            file = folder / "certificate.pem"
            if not file.exists():
                write_atomically(file, _self_signed(), private=True)
            certificate = Certificate.read(file, file)
        return Identity(Token(token.secret, certificate.pin), certificate)


def stored_token(folder: Path) -> Token | None:
    """The token that `to_listen_on` has made in `folder`, if it has."""
    try:
        secret = _read(folder / "token").decode("ascii", "ignore").strip()
    except FileNotFoundError:
        return None
    return Token(secret) if secret else None


def _read(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_MAX_PEM_BYTES)


def _self_signed() -> bytes:
    """A certificate and its key, as PEM. It is valid at any date: a robot's clock may be wrong."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "onstage")])
    dates = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("onstage")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(forms.Encoding.PEM) + key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
