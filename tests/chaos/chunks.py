"""Reads every checkpoint that the logs name, by the documented format alone."""

import base64
import hashlib
import hmac
import json
import stat

import msgspec
import zstandard
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.chaos.checker import of
from tests.chaos.cluster import SECRET_KEY
from tests.chaos.evidence import query

_CHUNKS = """
    SELECT chunks.id, sha256, start, length
    FROM longhaul.chunks JOIN longhaul.packs ON packs.id = pack
"""
_PREFIXES = {b"workspace": "", b"home": "~/"}
_PASSED_OVER = (b".git", b".gitignore")


class Chunks:
    def __init__(self, payloads, rows, encrypted_keys):
        self._payloads = payloads
        self._places = {chunk_id: place for chunk_id, *place in rows}
        operators = Fernet(base64.urlsafe_b64encode(hashlib.sha256(SECRET_KEY.encode()).digest()))
        for (encrypted,) in encrypted_keys:
            self._cipher = AESGCM(hmac.digest(operators.decrypt(encrypted), b"cipher", "sha256"))

    def leaves(self, chunk_id, height, sealed):
        if not chunk_id:
            return []
        pack, start, length = self._places[chunk_id]
        with self._payloads[pack].open("rb") as file:
            file.seek(start)
            data = file.read(length)
        data = self._cipher.decrypt(data[:12], data[12:], chunk_id) if sealed else data
        data = zstandard.decompress(data)
        if not height:
            return [data]
        below = msgspec.msgpack.decode(data)
        return [leaf for each, _ in below for leaf in self.leaves(each, height - 1, sealed)]

    def entries(self, *folder):
        return [entry for page in self.leaves(*folder) for entry in msgspec.msgpack.decode(page)]

    def lines(self, prefix, *folder):
        """`file:line` for each line of each file, and whether it is sealed."""
        for name, mode, _, _, *where, _ in self.entries(*folder):
            if name in _PASSED_OVER:
                continue
            if stat.S_ISDIR(mode):
                yield from self.lines(f"{prefix}{name.decode()}/", *where)
            else:
                for line in b"".join(self.leaves(*where)).decode().splitlines():
                    yield f"{prefix}{name.decode()}:{line}", where[-1]


async def read_checkpoints(postgres_url, store, history):
    payloads = {path.name: path for path in store.rglob("*") if path.is_file()}
    keys = await query(postgres_url, "SELECT encrypted FROM longhaul.chunk_keys")
    assert len(keys) <= 1
    chunks = Chunks(payloads, await query(postgres_url, _CHUNKS), keys)
    for session in list(history.logs):
        for saved in of(history.events(session), "supervisor.checkpoint.saved"):
            if digest := saved.payload.get("manifest", {}).get("sha256"):
                root = bytes.fromhex(json.loads(payloads[digest].read_bytes())["root"])
                found = [
                    each
                    for name, _, _, _, *where, _ in chunks.entries(root, 0, False)
                    if name in _PREFIXES
                    for each in chunks.lines(_PREFIXES[name], *where)
                ]
                history.checkpoints[digest] = [line for line, _ in found]
                history.in_clear[digest] = [line for line, sealed in found if not sealed]
