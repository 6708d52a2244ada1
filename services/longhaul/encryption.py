"""Encrypts secrets: at rest under the operator's keys, and in transit to one worker."""

import base64
import contextlib
import hashlib
from collections.abc import Sequence

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from longhaul_contracts.errors import Code, Refusal

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Keyring:
    """The first key encrypts, and any of them decrypts."""

    def __init__(self, keys: Sequence[str]) -> None:
        digests = (hashlib.sha256(key.encode()).digest() for key in keys)
        self._keys = [Fernet(base64.urlsafe_b64encode(each)) for each in digests]

    def __bool__(self) -> bool:
        return bool(self._keys)

    def encrypt(self, data: bytes) -> bytes:
        return self._keys[0].encrypt(data)

    def decrypt(self, token: bytes) -> bytes:
        try:
            return MultiFernet(self._keys).decrypt(token)
        except (InvalidToken, ValueError):
            detail = (
                "The session's credentials were encrypted under a key that is not in secret_keys. "
                "Put it back, or reconnect with the credentials."
            )
            raise Refusal(Code.CREDENTIAL_MISSING, detail) from None


def data_keyring(keys: Sequence[str]) -> Keyring:
    """For tenants' data keys. With no `secret_keys`, only Postgres's access rules guard them."""
    return Keyring([*keys, "no secret"])


def is_unprotected(data_key: str) -> bool:
    with contextlib.suppress(Refusal):
        return bool(data_keyring(()).decrypt(data_key.encode()))
    return False


class Recipient:
    """A key pair that never leaves its process, so what is sealed to it dies with the process."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def unseal(self, sealed: str) -> bytes:
        return _SUITE.decrypt(base64.b64decode(sealed), self._key)


def key_id(key: bytes) -> str:
    """Names a data key without giving it away."""
    return hashlib.sha256(b"longhaul key " + key).hexdigest()[:32]


def seal(data: bytes, public_key: str) -> str:
    key = X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    return base64.b64encode(_SUITE.encrypt(data, key)).decode()
