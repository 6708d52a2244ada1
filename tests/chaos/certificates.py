"""An authority of a test's own, and certificates that it signs for loopback."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.chaos.proxy import HOST


class Certificate(NamedTuple):
    ca: Path
    cert: Path
    key: Path

    @property
    def nats_settings(self):
        return {"nats_ca_file": self.ca, "nats_cert_file": self.cert, "nats_key_file": self.key}


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = folder / "ca.pem"
        self.file.write_bytes(self._sign(folder.name, self._key, x509.BasicConstraints(True, 0)))

    def issue(self, name, address=HOST, days=1, also=()):
        """Serves a server and a client alike."""
        key = ec.generate_private_key(ec.SECP256R1())
        made = Certificate(self.file, self._folder / f"{name}.pem", self._folder / f"{name}.key")
        addresses = map(ipaddress.ip_address, (address, *also))
        names = x509.SubjectAlternativeName(map(x509.IPAddress, addresses))
        made.cert.write_bytes(self._sign(name, key, names, days))
        made.key.touch(0o600)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        made.key.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        return made

    def _sign(self, name, key, extension, days=1):
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder(
                x509.Name.from_rfc4514_string(f"CN={self._folder.name}"),
                x509.Name.from_rfc4514_string(f"CN={name}"),
                key.public_key(),
                x509.random_serial_number(),
                now - timedelta(days=2),
                now + timedelta(days=days),
            )
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )
