"""Damage, hostile checkpoints, limits, and saves that fail."""

import asyncio
import hashlib
import json
import random
import shutil
import struct
import subprocess
import sys
import zlib

import pytest

from longhaul.checkpoints import CheckpointError, Damaged, Limits, Oversize, checkout, parts
from longhaul_contracts.errors import Code, Refusal
from tests.checkpoints.desk import contents, write

SMALL = Limits(max_bytes=1 << 20, max_files=100)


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

    def store(self, blobs, entries, mangle=bytes):
        conversation = self.tree((0o100644, b"history", self.blob()))
        root = self.tree(
            (0o40755, b"conversation", conversation), (0o40755, b"workspace", self.tree(*entries))
        )
        pack = struct.pack(">4sII", b"PACK", 2, len(self.entries)) + b"".join(self.entries)
        payload = blobs.add(mangle(pack + hashlib.sha1(pack).digest())).model_dump()
        manifest = {"version": 1, "packs": [{"tree": root.hex(), "payload": payload}]}
        return blobs.add(json.dumps(manifest).encode())


def doubling(f, times, width=2):
    entries = [(0o100644, b"file", f.blob())]
    for _ in range(times):
        entries = [(0o40755, b"%d" % each, f.tree(*entries)) for each in range(width)]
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
    "a billion files": ("expands", lambda f, _: doubling(f, 30)),
    "a huge file": ("expands", lambda f, _: [(0o100644, b"a", f.blob(bytes(4 << 20)))]),
    "many copies": (
        "expands",
        lambda f, _: [(0o100644, b"%d" % n, f.blob(bytes(1 << 19))) for n in range(3)],
    ),
    "a delta of a terabyte": ("expands", lambda f, _: delta(f, b"\1\x80\x80\x80\x80\x80\x20\1x")),
    "a delta on nothing": ("unpack", lambda f, _: delta(f, b"\1\1\1y", b"1" * 20)),
    "a delta that overruns": ("unpack", lambda f, _: delta(f, b"\1\x09\x90\x09")),
}


@pytest.mark.parametrize("case", HOSTILE)
async def test_a_hostile_checkpoint_writes_nothing(desk, tmp_path, case):
    reason, build = HOSTILE[case]
    forgery = Forgery()
    manifest = forgery.store(desk.blobs, build(forgery, bytes(tmp_path)))
    desk.reopen(SMALL)
    with pytest.raises(Oversize if reason == "expands" else Damaged, match=reason):
        await desk.restore(manifest)
    outside = {name for name in contents(tmp_path) if not name.startswith("first/private")}
    assert outside == {"first", "first/home", "first/work"}


async def test_endless_nesting_is_refused_both_ways(desk, tmp_path):
    forgery = Forgery()
    with pytest.raises(Damaged, match="nest"):
        await checkout(
            desk.blobs, forgery.store(desk.blobs, doubling(forgery, 1500, 1)), tmp_path / "out"
        )
    desk.write({"a/" * 201 + "file": ""})
    with pytest.raises(Oversize, match="nest"):
        await desk.save()


@pytest.mark.parametrize(
    "mangle",
    [lambda p: p[:40], lambda p: p[:-1] + bytes([p[-1] ^ 1]), lambda p: p + b"x", lambda p: b""],
)
async def test_a_malformed_pack_is_damage(desk, mangle):
    with pytest.raises(Damaged, match="a pack"):
        await desk.restore(Forgery().store(desk.blobs, [], mangle))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b'{"version": 1, "packs": []}', "chain"),
        (b"[" * 5000, "not a manifest"),
        (b"\xff", "not a manifest"),
    ],
    ids=["empty", "nested", "binary"],
)
async def test_an_unreadable_manifest_is_damage(desk, text, reason):
    with pytest.raises(Damaged, match=reason):
        await desk.restore(desk.blobs.add(text))


async def test_a_manifest_from_a_later_release_is_not_damage(desk):
    with pytest.raises(CheckpointError, match="version 2") as raised:
        await desk.restore(desk.blobs.add(b'{"version": 2}'))
    assert not isinstance(raised.value, Damaged)


@pytest.mark.parametrize("fault", ["missing", "corrupt"])
async def test_after_damage_an_earlier_checkpoint_restores_with_no_second_download(desk, fault):
    manifests = []
    for number in range(4):
        desk.write({"file": str(number)})
        manifests.append(await desk.save())
    lost = (await parts(desk.blobs, manifests[-1]))[2].sha256
    desk.blobs.data[lost] = b"rot"
    if fault == "missing":
        del desk.blobs.data[lost]
    other = desk.elsewhere()
    desk.blobs.fetched.clear()
    for manifest in (manifests[3], manifests[2]):
        with pytest.raises(Damaged, match=fault):
            await other.restore(manifest)
    await other.restore(manifests[1])
    assert (other.workspace / "file").read_text() == "1"
    assert len(desk.blobs.fetched) == len(set(desk.blobs.fetched))
    other.write({"file": "on"})
    assert contents((await other.moved()).workspace) == contents(other.workspace)


async def test_a_restore_refuses_a_folder_in_use(desk):
    desk.write({"file": "x"})
    other = desk.elsewhere()
    other.write({"mine": "y"})
    with pytest.raises(CheckpointError, match="not an empty folder"):
        await other.restore(await desk.save())
    assert other.files() == {"mine"}


async def test_too_many_bytes_are_refused_unread(desk):
    desk.write({"small": "x", "data/huge.bin": ""})
    with (desk.workspace / "data/huge.bin").open("wb") as sparse:
        sparse.truncate(1 << 40)
    with pytest.raises(Oversize, match=r"209,715,200 bytes.*data/huge\.bin"):
        await desk.save()
    assert not desk.private.exists()
    desk.write({".gitignore": "data/"})
    assert (await desk.moved()).files() == {"small", ".gitignore"}


async def test_what_just_fits_restores_and_one_more_file_is_refused(desk):
    desk.reopen(Limits(max_bytes=98, max_files=100))
    desk.write({f"app/modules/{number}": "x" for number in range(98)})
    assert (await desk.moved()).files() == desk.files()
    desk.write({"app/modules/more": ""})
    with pytest.raises(Oversize, match=r"100 files.*app/modules'"):
        await desk.save()


@pytest.mark.parametrize("puts", [0, 1])
async def test_a_full_store_loses_nothing(desk, puts):
    desk.write({"a": "1"})
    await desk.save()
    before = contents(desk.private)

    async def refuse():
        if len(desk.blobs.sent) == 2 + puts:
            raise Refusal(Code.STORAGE_FAILED, "No space left.")

    desk.blobs.before_put = refuse
    desk.write({"b": "2"})
    with pytest.raises(CheckpointError, match="Make room in the store"):
        await desk.save()
    assert contents(desk.private) == before
    desk.blobs.before_put = None
    assert (await desk.moved()).files() == {"a", "b"}


async def test_a_save_cancelled_at_any_point_is_followed_by_a_good_one(desk):
    cancelled = 0
    for number in range(16):
        desk.write({f"f{number}": str(number)})
        saving = asyncio.create_task(desk.save())
        await asyncio.wait([saving], timeout=number / 1000)
        cancelled += saving.cancel()
        await asyncio.wait([saving])
        assert saving.cancelled() or saving.result()
    assert cancelled
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


@pytest.mark.parametrize("broken", ["state", "git/objects/pack/*.pack", "git/objects/pack/*.idx"])
async def test_a_broken_private_folder_costs_only_a_full_save(desk, broken):
    desk.write({"a": "1"})
    await desk.save()
    [file] = desk.private.glob(broken)
    file.chmod(0o600)
    file.write_bytes(file.read_bytes()[:30])
    desk.reopen()
    desk.write({"b": "2"})
    assert (await desk.moved()).files() == {"a", "b"}


async def test_missing_git_is_named_and_is_not_damage(desk, monkeypatch):
    desk.write({"a": "1"})
    manifest = await desk.save()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CheckpointError, match="need git") as raised:
        await desk.elsewhere().restore(manifest)
    assert not isinstance(raised.value, Damaged)


@pytest.fixture
def small_disk(tmp_path):
    """A real 1 MiB file system, mounted where only a child process holds it."""
    mount = tmp_path / "disk"
    mount.mkdir()
    if sys.platform != "linux" or not shutil.which("unshare"):
        pytest.skip("needs Linux's unshare")
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield type(mount)(f"/proc/{holder.pid}/root{mount}")


# The disk fills while objects are staged, or later while git packs them.
@pytest.mark.parametrize("size", [2_000_000, 700_000])
async def test_a_full_disk_fails_a_save_clearly_and_loses_nothing(desk, small_disk, size):
    desk.private = small_disk / "private"
    desk.reopen()
    desk.write({"a": "1"})
    await desk.save()
    desk.write({"big": random.Random(0).randbytes(size)})
    with pytest.raises(CheckpointError, match="disk is full"):
        await desk.save()
    desk.write({"big": "small"})
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


@pytest.mark.parametrize(
    ("place", "size"), [("workspace", 2_000_000), ("private", 2_000_000), ("private", 700_000)]
)
async def test_a_full_disk_fails_a_restore_clearly_and_leaves_nothing(
    desk, small_disk, place, size
):
    desk.write({"a/small": "1", "big": random.Random(0).randbytes(size)})
    write(desk.home, {"agent/history": "hello"})
    other = desk.elsewhere()
    setattr(other, place, small_disk / place)
    other.reopen()
    with pytest.raises(CheckpointError, match="disk is full"):
        await other.restore(await desk.save())
    assert not contents(other.home)
    assert not contents(other.workspace)
