"""TLS to NATS: the certificates that a connection uses, and why a server would not have it."""

import contextlib
import ssl
from os import PathLike
from typing import Any

import nats.errors

File = str | PathLike[str] | None


class BadTls(ValueError):
    """No retry will mend it. The message names the setting."""


class _Renewing(ssl.SSLContext):
    """Reads its files before each handshake, since certificates are renewed in place."""

    files: tuple[File, File, File]

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        with contextlib.suppress(BadTls):  # They are being replaced, and the handshake is retried.
            _load(self, *self.files)
        return super().wrap_bio(*arguments, **options)


def context(ca_file: File, cert_file: File, key_file: File) -> ssl.SSLContext | None:
    """With any of the files, a server that offers no TLS is refused."""
    if not (ca_file or cert_file or key_file):
        return None
    if key_file and not cert_file:
        raise BadTls("nats_key_file is set without nats_cert_file.")
    made = _Renewing(ssl.PROTOCOL_TLS_CLIENT)
    made.files = ca_file, cert_file, key_file
    if not ca_file:
        made.load_default_certs()
    _load(made, *made.files)
    return made


def _load(into: ssl.SSLContext, ca_file: File, cert_file: File, key_file: File) -> None:
    def no_passphrase() -> str:  # OpenSSL would ask at the terminal.
        raise BadTls("The key in nats_key_file has a passphrase. Give one without.")

    try:
        if ca_file:
            into.load_verify_locations(ca_file)
    except OSError as error:
        raise BadTls(f"nats_ca_file {_why(error, 'holds no certificate in PEM')}.") from None
    try:
        if cert_file:
            into.load_cert_chain(cert_file, key_file, no_passphrase)
    except OSError as error:
        why = _why(error, "are not a certificate and its key, in PEM")
        raise BadTls(f"nats_cert_file and nats_key_file {why}.") from None


def _why(error: OSError, otherwise: str) -> str:
    return otherwise if isinstance(error, ssl.SSLError) else f"cannot be read: {error.strerror}"


class Attempts:
    """Follows a first connection's failures, to tell a refusal from a server that is away."""

    def __init__(self, servers: int) -> None:
        self._untried = servers
        self._refusal: str | None = None

    def failed(self, error: Exception) -> None:
        """Raises `BadTls` once each server has had its turn, if any of them refused."""
        self._untried -= 1
        self._refusal = _refusal(error) or self._refusal
        if self._refusal and self._untried <= 0:
            raise BadTls(self._refusal) from None


def _refusal(error: Exception) -> str | None:
    match error:
        case ssl.SSLCertVerificationError():
            why = error.verify_message.rstrip(".")
            return f"NATS's certificate is not trusted: {why}. Check nats_ca_file and nats_url."
        case ssl.SSLError(reason=str(reason)) if "_ALERT_" in reason:
            why = reason.partition("_ALERT_")[2].replace("_", " ").lower()
            return f"NATS refused this client: {why}. Check nats_cert_file and nats_key_file."
        case nats.errors.SecureConnWantedError():
            return "NATS offers no TLS, but nats_url, nats_ca_file or nats_cert_file asks for it."
    return None
