"""Checks the form and size of a downloaded git pack before git unpacks it (see gitformat-pack)."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

from longhaul.checkpoints.errors import Damaged
from longhaul.checkpoints.threads import Job
from longhaul_contracts.limits import KIB, PAYLOAD_BYTES

_HEADER = struct.Struct(">8sI")
# Well over what a checkpoint with manifest 1 could hold.
MOST_BYTES = 4 * PAYLOAD_BYTES
MOST_FILES = 2_000_000
TOO_BIG = "it expands to more than any release has saved"

_MAGIC = b"PACK\0\0\0\2"
# A commit, a tree and a blob.
_KINDS = (1, 2, 3)
_OFFSET_DELTA, _REF_DELTA = 6, 7
_OID_BYTES = 20
_NUMBER_BYTES = 10


def check_pack(job: Job, file: IO[bytes]) -> None:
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
            elif kind not in _KINDS:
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
