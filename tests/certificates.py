"""A certificate such as a user might bring, from an authority of their own."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def issue(hosts=(LOOPBACK,), days=30):
    """Writes ca.pem, cert.pem and key.pem."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "cert")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    now = datetime.datetime.now(datetime.UTC)
    dates = (now - datetime.timedelta(60), now + datetime.timedelta(days))
    for name, key in keys.items():
        builder = x509.CertificateBuilder(
            names["ca"], names[name], key.public_key(), x509.random_serial_number(), *dates
        ).add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
        if name == "cert" and hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        signed = builder.sign(keys["ca"], hashes.SHA256())
        Path(f"{name}.pem").write_bytes(signed.public_bytes(forms.Encoding.PEM))
    form = (forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption())
    Path("key.pem").write_bytes(keys["cert"].private_bytes(*form))
    return Path("cert.pem"), Path("key.pem")
