"""Checkpoints that are chains of git packs. tests/compatibility has those of a real release."""

import hashlib
import io
import json
import struct
import zlib

import pytest

from longhaul.checkpoints import CheckpointError, Damaged
from tests.checkpoints.desk import contents, names


class Forgery:
    """Builds a checkpoint that no save would."""

    def __init__(self):
        self.entries = {}

    def raw(self, kind, data, base=b""):
        header, rest = [kind << 4 | len(data) & 15], len(data) >> 4
        while rest:
            header[-1] |= 128
            header.append(rest & 127)
            rest >>= 7
        self.entries[bytes(header) + base + zlib.compress(data)] = None

    def blob(self, data=b"x"):
        self.raw(3, data)
        return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).digest()

    def tree(self, *entries):
        data = b"".join(b"%o %b\0%b" % each for each in entries)
        self.raw(2, data)
        return hashlib.sha1(b"tree %d\0%b" % (len(data), data)).digest()

    async def store(self, blobs, entries, mangle=bytes):
        conversation = self.tree((0o100644, b"history", self.blob()))
        root = self.tree(
            (0o40755, b"conversation", conversation), (0o40755, b"workspace", self.tree(*entries))
        )
        pack = struct.pack(">4sII", b"PACK", 2, len(self.entries)) + b"".join(self.entries)
        payload = (
            await blobs.put(io.BytesIO(mangle(pack + hashlib.sha1(pack).digest())))
        ).model_dump()
        manifest = {"version": 1, "packs": [{"tree": root.hex(), "payload": payload}]}
        return await blobs.put(io.BytesIO(json.dumps(manifest).encode()))


def nested(f, times):
    entries = [(0o100644, b"file", f.blob())]
    for _ in range(times):
        entries = [(0o40755, b"a", f.tree(*entries))]
    return entries


def delta(f, instructions, base=None):
    f.raw(7, instructions, base or f.blob())
    return []


HOSTILE = {
    "dots": ("unsafe", lambda f, _: [(0o40755, b"..", f.tree((0o100644, b"out", f.blob())))]),
    "slash": ("unsafe", lambda f, _: [(0o100644, b"../out", f.blob())]),
    "absolute": ("unsafe", lambda f, outside: [(0o100644, outside + b"/out", f.blob())]),
    "symlink, then child": (
        "unsafe",
        lambda f, outside: [
            (0o120000, b"a", f.blob(outside)),
            (0o40755, b"a", f.tree((0o100644, b"out", f.blob()))),
        ],
    ),
    "setuid": ("unsafe", lambda f, _: [(0o104755, b"a", f.blob())]),
    "empty symlink": ("symlink", lambda f, _: [(0o120000, b"a", f.blob(b""))]),
    "missing object": ("missing", lambda f, _: [(0o100644, b"a", b"1" * 20)]),
    "a file for a folder": ("missing", lambda f, _: [(0o40755, b"a", f.blob())]),
    "endless nesting": ("nest", lambda f, _: nested(f, 1500)),
    "a delta of a terabyte": ("expands", lambda f, _: delta(f, b"\1\x80\x80\x80\x80\x80\x20\1x")),
    "a delta on nothing": ("unpack", lambda f, _: delta(f, b"\1\1\1y", b"1" * 20)),
    "a delta that overruns": ("unpack", lambda f, _: delta(f, b"\1\x09\x90\x09")),
}


async def test_one_is_restored_saved_anew_and_compared_with_what_follows(desk):
    f = Forgery()
    files = [(0o100644, b"edited", f.blob(b"old\n")), (0o100755, b"same", f.blob())]
    first = await f.store(desk.store.blobs, files)
    await desk.restore(first)
    desk.write({"edited": "new\n"})
    other = await desk.moved()
    assert (other.files(), names(other.home)) == ({"edited", "same"}, {"history"})
    changes = await desk.patch(first, await desk.save())
    assert changes.count(b"diff --git") == 1
    assert changes.endswith(b"-old\n+new\n")


@pytest.mark.parametrize("case", HOSTILE)
async def test_a_hostile_one_writes_nothing(desk, case):
    reason, build = HOSTILE[case]
    forgery = Forgery()
    manifest = await forgery.store(desk.store.blobs, build(forgery, bytes(desk.root)))
    with pytest.raises(Damaged, match=reason):
        await desk.restore(manifest)
    assert set(contents(desk.root)) == {"home", "private", "work"}


async def test_a_malformed_pack_is_damage(desk):
    for mangle in (
        lambda p: p[:40],
        lambda p: p[:-1] + bytes([p[-1] ^ 1]),
        lambda p: p + b"x",
        lambda p: b"",
    ):
        with pytest.raises(Damaged, match="a pack"):
            await desk.restore(await Forgery().store(desk.store.blobs, [], mangle))


async def test_missing_git_is_named_and_is_not_damage(desk, monkeypatch):
    manifest = await Forgery().store(desk.store.blobs, [])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CheckpointError, match="needs git") as raised:
        await desk.restore(manifest)
    assert not isinstance(raised.value, Damaged)
