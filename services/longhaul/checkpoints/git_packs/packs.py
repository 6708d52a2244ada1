"""Writes git packs, and weighs a downloaded one before git unpacks it (see gitformat-pack)."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from longhaul.checkpoints.errors import Damaged
from longhaul.checkpoints.threads import Job
from longhaul_contracts.limits import KIB, MIB, PAYLOAD_BYTES

_HEADER = struct.Struct(">8sI")
# Well over what a checkpoint with manifest 1 could hold.
MOST_BYTES = 4 * PAYLOAD_BYTES
MOST_FILES = 2_000_000
TOO_BIG = "it expands to more than any release has saved"

_MAGIC = b"PACK\0\0\0\2"
_KINDS = {b"commit": 1, b"tree": 2, b"blob": 3}
_OFFSET_DELTA, _REF_DELTA = 6, 7
_OID_BYTES = 20
_NUMBER_BYTES = 10


class PackWriter:
    """Stages objects uncompressed, since they never leave this machine."""

    def __init__(self, job: Job, file: IO[bytes]) -> None:
        self._job, self._file = job, file
        self._oids: set[bytes] = set()
        file.write(_HEADER.pack(_MAGIC, 0))

    def add(self, kind: bytes, data: bytes) -> bytes:
        return self._add(kind, len(data), [data])

    def add_blob(self, size: int, chunks: Iterable[bytes]) -> bytes:
        return self._add(b"blob", size, chunks)

    def finish(self) -> None:
        self._file.truncate()
        self._file.seek(0)
        self._file.write(_HEADER.pack(_MAGIC, len(self._oids)))
        self._file.seek(0)
        digest = hashlib.sha1(usedforsecurity=False)
        while chunk := self._file.read(MIB):
            self._job.check()
            digest.update(chunk)
        self._file.write(digest.digest())
        self._file.flush()

    def _add(self, kind: bytes, size: int, chunks: Iterable[bytes]) -> bytes:
        start, header, rest = self._file.tell(), [_KINDS[kind] << 4 | size & 0xF], size >> 4
        while rest:
            header[-1] |= 0x80
            header.append(rest & 0x7F)
            rest >>= 7
        self._file.write(bytes(header))
        digest = hashlib.sha1(b"%b %d\0" % (kind, size), usedforsecurity=False)
        deflater = zlib.compressobj(0, memLevel=1)
        for chunk in chunks:
            self._job.check()
            digest.update(chunk)
            self._file.write(deflater.compress(chunk))
        self._file.write(deflater.flush())
        if (oid := digest.digest()) in self._oids:
            self._file.seek(start)
        else:
            self._oids.add(oid)
        return oid


def weigh(job: Job, file: IO[bytes]) -> None:
    """Refuses a pack that is malformed or expands past the limits; git would allocate it all."""
    too_big = Damaged(TOO_BIG)
    file.seek(0)
    room = MOST_BYTES
    try:
        magic, count = _HEADER.unpack(file.read(_HEADER.size))
        if magic != _MAGIC:
            raise ValueError("it has no header")
        if count > MOST_FILES:
            raise too_big
        for _ in range(count):
            header = _number(iter(lambda: file.read(1)[0], None))
            kind, size = header >> 4 & 7, header >> 7 << 4 | header & 0xF
            if kind == _REF_DELTA:
                file.read(_OID_BYTES)
            elif kind == _OFFSET_DELTA:
                _number(iter(lambda: file.read(1)[0], None))
            elif kind not in _KINDS.values():
                raise ValueError("an object is of an unknown kind")
            if size > room:
                raise too_big
            opening = iter(_inflate(job, file, size))
            if kind in (_OFFSET_DELTA, _REF_DELTA):
                _number(opening)  # The size of its base comes before its own.
                size = max(size, _number(opening))
            if (room := room - size) < 0:
                raise too_big
        if len(file.read(_OID_BYTES + 1)) != _OID_BYTES:
            raise ValueError("it does not end with its checksum")
    except (ValueError, IndexError, struct.error, zlib.error) as error:
        raise Damaged(f"a pack is malformed ({error})") from error


def _number(source: Iterator[int]) -> int:
    number = 0
    for place, byte in zip(range(_NUMBER_BYTES), source, strict=False):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number
    raise ValueError("a number does not end")


def _inflate(job: Job, file: IO[bytes], size: int) -> bytes:
    """Passes over one object, and returns its first bytes."""
    inflater, opening = zlib.decompressobj(), b""
    while not inflater.eof and size >= 0:
        job.check()
        if not (packed := file.read(4 * KIB)):
            raise ValueError("it is cut short")
        data = inflater.decompress(packed)  # Deflate expands about a thousandfold at most.
        opening += data[: 2 * _NUMBER_BYTES - len(opening)]
        size -= len(data)
    if size:
        raise ValueError("an object is not of the size it states")
    file.seek(-len(inflater.unused_data), os.SEEK_CUR)
    return opening
