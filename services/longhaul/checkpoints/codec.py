"""A chunk's id and its stored form: compressed, and encrypted too if the chunk is sealed."""

import hashlib
import hmac
import os
from typing import Literal

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from longhaul.sealing import key_id
from longhaul_contracts.limits import MIB

CHUNK_BYTES = 2 * MIB

# It is hashed with the content, so that no file can pass for a listing and cut off its children.
Kind = Literal[b"data", b"tree"]
DATA: Kind = b"data"
TREE: Kind = b"tree"

_NONCE_BYTES = 12


class Codec:
    """For one thread at a time. A sealed chunk's id is keyed, so it confirms no guess."""

    def __init__(self, key: bytes | None) -> None:
        self._key = key
        self.key_id = key_id(key) if key else None
        self._compressor = zstandard.ZstdCompressor(level=3)
        self._decompressor = zstandard.ZstdDecompressor()
        self._cipher = AESGCM(hmac.digest(key, b"cipher", "sha256")) if key else None
        self._keyed = hmac.new(hmac.digest(key, b"id", "sha256"), None, "sha256") if key else None

    def for_another_thread(self) -> "Codec":
        return Codec(self._key)

    def id_of(self, kind: Kind, data: bytes, sealed: bool) -> bytes:
        assert self._keyed or not sealed
        digest = self._keyed.copy() if self._keyed and sealed else hashlib.sha256()
        digest.update(kind)
        digest.update(data)
        return digest.digest()

    def encode(self, data: bytes, sealed: bool) -> bytes:
        packed = self._compressor.compress(data)
        if not sealed:
            return packed
        assert self._cipher
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, packed, None)

    def decode(self, chunk_id: bytes, kind: Kind, stored: bytes, sealed: bool) -> bytes | None:
        """None if that is not the chunk with this id."""
        try:
            if sealed:
                assert self._cipher
                stored = self._cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None)
            if not 0 <= zstandard.frame_content_size(stored) <= CHUNK_BYTES:
                return None
            data = self._decompressor.decompress(stored)
        except (InvalidTag, ValueError, zstandard.ZstdError):
            return None
        return data if self.id_of(kind, data, sealed) == chunk_id else None
