"""A chunk's id and its stored form: compressed, and encrypted too if the chunk is sealed."""

import hashlib
import hmac
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from longhaul.encryption import key_id
from longhaul_contracts.limits import MIB

CHUNK_BYTES = 2 * MIB

# It is hashed with the content, so that no file can pass for a listing and cut off its children.
Kind = Literal[b"data", b"tree"]
DATA: Kind = b"data"
TREE: Kind = b"tree"

Content = bytes | memoryview

_NONCE_BYTES = 12
_UNSOUND = (InvalidTag, ValueError, zstandard.ZstdError)


class Encoded(NamedTuple):
    id: bytes
    stored: bytes
    sealed: bool
    most_bytes: int = CHUNK_BYTES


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

    def id_of(self, kind: Kind, data: Content, sealed: bool) -> bytes:
        assert self._keyed or not sealed
        digest = self._keyed.copy() if self._keyed and sealed else hashlib.sha256()
        digest.update(kind)
        digest.update(data)
        return digest.digest()

    def encode(self, chunk_id: bytes, data: bytes, sealed: bool) -> bytes:
        packed = self._compressor.compress(data)
        if not sealed:
            return packed
        assert self._cipher
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, packed, chunk_id)

    def decode(self, chunk_id: bytes, kind: Kind, stored: bytes, sealed: bool) -> bytes | None:
        """None if that is not the chunk with this id."""
        return self._checked(kind, Encoded(chunk_id, stored, sealed))

    def decode_all(self, kind: Kind, chunks: Sequence[Encoded]) -> Sequence[Content | None]:
        """Gives up the interpreter's lock once for them all, which leaves it to the writing thread.

        The cipher vouches for a sealed chunk's id, which was checked when it was made or imported.
        """
        try:
            joined = self._decompressor.multi_decompress_to_buffer(list(map(self._frame, chunks)))
        except _UNSOUND:
            return [self._checked(kind, each) for each in chunks]
        datas = (memoryview(joined[at]) for at in range(len(chunks)))  # type: ignore[arg-type]
        return [
            data if each.sealed or self.id_of(kind, data, False) == each.id else None
            for each, data in zip(chunks, datas, strict=True)
        ]

    def _checked(self, kind: Kind, chunk: Encoded) -> bytes | None:
        try:
            data = self._decompressor.decompress(self._frame(chunk))
        except _UNSOUND:
            return None
        return data if self.id_of(kind, data, chunk.sealed) == chunk.id else None

    def _frame(self, chunk: Encoded) -> bytes:
        frame = chunk.stored
        if chunk.sealed:
            assert self._cipher
            frame = self._cipher.decrypt(frame[:_NONCE_BYTES], frame[_NONCE_BYTES:], chunk.id)
        if not 0 <= zstandard.frame_content_size(frame) <= chunk.most_bytes:
            raise ValueError("The frame is too big, or does not say its size.")
        return frame
