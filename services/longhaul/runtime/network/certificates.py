"""The authorities that a worker trusts, and the one with which it reads its agent's TLS."""

import functools
import os
import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from longhaul.runtime.network.rules import literal
from longhaul.settings import variables

_PEM = serialization.Encoding.PEM
_DAY = timedelta(days=1)
_VALID_DAYS = 365
_REMEMBERED_HOSTS = 64


class CertificateAuthority:
    """One session's. Its key never leaves the worker's memory."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"longhaul egress proxy {secrets.token_hex(4)}")
        # Only for signing.
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = self._builder(self._name, self._key).add_extension(usage, critical=True)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        self.certificate = builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
        self.context_for = functools.lru_cache(_REMEMBERED_HOSTS)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        """It blocks."""
        key, address = ec.generate_private_key(ec.SECP256R1()), literal(host)
        names = [x509.IPAddress(address) if address else x509.DNSName(host)]
        usage = x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH])
        builder = self._builder(_name(host[-64:]), key).add_extension(usage, critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        # `ssl` reads keys only from files.
        password = secrets.token_bytes(32).hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM))
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            context.load_cert_chain(file.name, password=password)
        return context

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, public = datetime.now(UTC), key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = x509.CertificateBuilder(
            self._name,
            name,
            public,
            x509.random_serial_number(),
            now - _DAY,
            now + _VALID_DAYS * _DAY,
        )
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
        return builder.add_extension(issuer, critical=False)


def trusted() -> bytes:
    """The system's authorities, and those that the worker's variables name. It blocks."""
    return b"\n".join(Path(path).read_bytes() for path, _ in _files())


def client_context() -> ssl.SSLContext:
    """It blocks."""
    return _client_context(_files(), ssl.get_default_verify_paths().capath)


def model_context() -> ssl.SSLContext:
    """With the certificate that Claude Code would have shown its model's host. It blocks."""
    certificate, key, passphrase = (os.environ.get(e, "") for e in variables.CLIENT_CERTIFICATE)
    if not certificate:
        return client_context()
    context = _client_context.__wrapped__(_files(), ssl.get_default_verify_paths().capath)
    context.load_cert_chain(certificate, key or None, passphrase)
    return context


def _files() -> tuple[tuple[str, int], ...]:
    """Each with the time of its last change. A variable may name a file of the sandbox's image."""
    system = ssl.get_default_verify_paths().cafile or certifi.where()
    named = [system, *(os.environ.get(name, "") for name in variables.CA_FILES)]
    found = dict.fromkeys(map(os.path.realpath, filter(os.path.isfile, named)))
    return tuple((each, Path(each).stat().st_mtime_ns) for each in found)


@functools.lru_cache(maxsize=1)
def _client_context(files: tuple[tuple[str, int], ...], folder: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path, _ in files:
        context.load_verify_locations(path)
    if folder:
        context.load_verify_locations(capath=folder)
    return context


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, common)])
