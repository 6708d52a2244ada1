import hashlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.e2e.machine import Machine


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=manager")
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    signed, pem = made.sign(key, hashes.SHA256()), serialization.Encoding.PEM
    files = {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}
    files["cert_file"].write_bytes(signed.public_bytes(pem))
    files["key_file"].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    der = signed.public_bytes(serialization.Encoding.DER)
    return SimpleNamespace(files=files, fingerprint=hashlib.sha256(der).hexdigest())


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine
