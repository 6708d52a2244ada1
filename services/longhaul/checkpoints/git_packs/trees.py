"""Writes and reads git tree objects.

Ours hold whole permission bits, empty trees and entries named .git. Git packs such trees like any
other; only its index and `fsck` would object, and neither ever sees them.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator

from longhaul.checkpoints.errors import Damaged
from longhaul.checkpoints.tree import PERMISSIONS

# Mode, name, object id.
Entry = tuple[int, str, bytes]

_ENTRY = re.compile(rb"([0-7]{5,6}) ([^/\0]{1,255})\0(.{20})", re.S)
_KINDS = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


def encode_tree(entries: Iterable[Entry]) -> bytes:
    rows, encoding = {}, sys.getfilesystemencoding()
    for mode, name, oid in entries:
        raw = name.encode(encoding, "surrogateescape")  # os.fsencode, without the extra calls.
        rows[raw + b"/" if stat.S_ISDIR(mode) else raw] = b"%o %b\0%b" % (mode, raw, oid)
    return b"".join([rows[key] for key in sorted(rows)])


def decode_tree(data: bytes) -> Iterator[Entry]:
    """Only entries that are safe to create: each a single new name in its folder."""
    at, names = 0, {b".", b".."}
    while at < len(data):
        match = _ENTRY.match(data, at)
        if not match or match[2] in names or int(match[1], 8) & ~PERMISSIONS not in _KINDS:
            entry = data[at : at + 80].partition(b"\0")[0]
            raise Damaged(f"it holds the unsafe entry {os.fsdecode(entry)!r}")
        names.add(match[2])
        yield int(match[1], 8), os.fsdecode(match[2]), match[3]
        at = match.end()
