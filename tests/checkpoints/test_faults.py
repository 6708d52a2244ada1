"""Damage, hostile checkpoints, lost keys, limits, and saves that fail."""

import errno
import io
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from longhaul.checkpoints import (
    CheckpointError,
    Damaged,
    Limits,
    Manifest,
    Oversize,
    Store,
    checkout,
)
from longhaul.checkpoints.codec import Codec
from longhaul.checkpoints.threads import in_thread
from longhaul.checkpoints.tree import Entry
from longhaul.checkpoints.uploader import KnownChunks, Uploader
from longhaul.encryption import data_keyring, is_unprotected
from longhaul.log import credentials
from longhaul.log.database import connect
from longhaul_contracts import chunks
from tests.checkpoints.desk import contents, names, write

FILE, FOLDER, LINK = 0o100644, 0o40755, 0o120777


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


async def restart(office, **settings):
    await office.installation.stop()
    await office.installation.start("binder", "journal", "payloads", lease_seconds=600, **settings)


def rot(office, data):
    """Flips a bit of that content, wherever a pack has it as it is."""
    for pack in office.packs():
        pack.write_bytes(pack.read_bytes().replace(data, bytes([data[0] ^ 1]) + data[1:]))


class Forgery:
    """Builds a checkpoint that no save would."""

    def __init__(self, uploader):
        self.uploader = uploader

    def file(self, name, data=b"x", mode=FILE):
        return Entry(name, mode, 0, len(data), self.uploader.put(b"data", data, False))

    def folder(self, name, *entries):
        children = list({each.id for each in entries})
        listing = self.uploader.put(b"tree", msgspec.msgpack.encode(entries), False, children)
        return Entry(name, FOLDER, 0, len(entries), listing)

    def nested(self, times):
        entry = self.file(b"a")
        for _ in range(times):
            entry = self.folder(b"a", entry)
        return [entry]


HOSTILE = {
    "dots": ("unsafe", lambda f, _: [f.folder(b"..", f.file(b"out"))]),
    "slash": ("unsafe", lambda f, _: [f.file(b"../out")]),
    "absolute": ("unsafe", lambda f, outside: [f.file(outside + b"/out")]),
    "symlink, then child": (
        "unsafe",
        lambda f, outside: [f.file(b"a", outside, LINK), f.folder(b"a", f.file(b"out"))],
    ),
    "setuid": ("unsafe", lambda f, _: [f.file(b"a", mode=0o104755)]),
    "device": ("unsafe", lambda f, _: [f.file(b"a", mode=0o60644)]),
    "empty symlink": ("symlink", lambda f, _: [f.file(b"0"), f.file(b"a", b"", LINK)]),
    "endless nesting": ("nest", lambda f, _: f.nested(204)),
}


async def test_a_hostile_checkpoint_writes_nothing(desk):
    for reason, build in HOSTILE.values():

        def forge(job, build=build):
            f = Forgery(Uploader(job, desk.store, Codec(None), KnownChunks()))
            root = f.folder(b"", f.folder(b"workspace", *build(f, bytes(desk.root))))
            return f.uploader.finish(Manifest(root=root.id.hex()))

        with pytest.raises(Damaged, match=reason):
            await desk.restore(await in_thread(forge))
        assert set(contents(desk.root)) == {"home", "private", "work"}


async def test_an_unreadable_manifest_is_damage_and_a_later_releases_is_not(desk):
    for text in b'{"version": 1, "packs": []}', b'{"version": 2}', b"[" * 5000, b"\xff":
        with pytest.raises(Damaged, match="not a manifest"):
            await desk.restore(await desk.store.blobs.put(io.BytesIO(text)))
    with pytest.raises(CheckpointError, match="version 3") as raised:
        await desk.restore(await desk.store.blobs.put(io.BytesIO(b'{"version": 3}')))
    assert not isinstance(raised.value, Damaged)


async def test_a_damaged_chunk_costs_its_file_alone_until_a_save_has_that_content(desk, office):
    desk.write({"a/hurt": noise(500), "a/sound": noise(500, 1)})
    manifest = await desk.save()
    rot(office, noise(500))
    other = await (await desk.elsewhere()).restore(manifest)
    assert other.files() == {"a/sound"}
    assert other.restored.missing == [("workspace/a/hurt", "its stored copy is damaged or missing")]
    assert (
        await checkout(Store.of(desk.session), manifest, desk.root / "out")
        == other.restored.missing
    )
    with pytest.raises(CheckpointError, match="'a/hurt', since its stored copy is damaged"):
        await desk.patch(None, manifest)

    other.write({"again": noise(500)})
    await other.save()
    assert contents(await desk.checked_out(manifest)) == contents(desk.workspace)


@pytest.mark.parametrize("fault", ["missing", "cut short"])
async def test_a_lost_pack_spoils_a_checkpoint_whose_conversation_needs_it(desk, office, fault):
    manifests = []
    for number in range(3):
        write(desk.home, {f"agent/history/{number}": noise(100, number)})
        manifests.append(await desk.save())
    lost = office.packs()[1]
    lost.unlink() if fault == "missing" else lost.write_bytes(b"short")
    other = await desk.elsewhere()
    for manifest, reason in (manifests[2], "history/1"), (manifests[1], "its listing"):
        with pytest.raises(Damaged, match=reason):
            await other.restore(manifest)
    assert names((await other.restore(manifests[0])).home) == {"agent/history/0"}


async def test_a_restore_without_the_key_brings_the_rest_and_names_what_it_lacks(desk, office):
    desk.write({".gitignore": ".env\ndeps", ".env": "x", "app/deps/a/b": "y", "app/main": "z"})
    write(desk.home, {"agent/history": "hello", ".npmrc": "x"})
    manifest = await desk.save()
    await restart(office, secret_keys=["another key, which opens nothing at all"])
    other = await (await desk.elsewhere()).restore(manifest)
    assert (other.files(), names(other.home)) == ({".gitignore", "app/main"}, {"agent/history"})
    locked = "it is encrypted under a key that is not in secret_keys"
    paths = ["home", "workspace/.env", "workspace/app/deps"]
    assert other.restored.missing == [(each, locked) for each in paths]

    other.write({".env": "new"})
    newer = await other.save()
    await restart(
        office,
        secret_keys=[
            "another key, which opens nothing at all",
            *office.installation.settings["secret_keys"],
        ],
    )
    for each, text in (manifest, "x"), (newer, "new"):
        both = await (await desk.elsewhere()).restore(each)
        assert (both.workspace / ".env").read_text() == text
        assert contents((await both.moved()).workspace) == contents(both.workspace)


async def test_with_no_secret_keys_files_are_still_kept_and_a_rekey_protects_their_key(office):
    def is_bare():
        [(key,)] = office.sql("SELECT encrypted FROM chunk_keys")
        return is_unprotected(key)

    await restart(office, secret_keys=[])
    desk = await office.desk()
    desk.write({".gitignore": ".env", ".env": noise(99)})
    manifest = await desk.save()
    assert not any(noise(99) in each.read_bytes() for each in office.packs())
    assert is_bare()
    settings = office.installation.settings
    async with connect(settings["postgres_url"]) as db:
        assert await credentials.rekey(db, data_keyring(settings["secret_keys"])) == (1, 0)
    assert not is_bare()
    await restart(office)
    other = await (await desk.elsewhere()).restore(manifest)
    assert contents(other.workspace) == contents(desk.workspace)


async def test_a_restore_refuses_a_folder_in_use(desk):
    desk.write({"file": "x"})
    other = await desk.elsewhere()
    other.write({"mine": "y"})
    with pytest.raises(CheckpointError, match="not an empty folder"):
        await other.restore(await desk.save())
    assert other.files() == {"mine"}


@pytest.mark.slow
async def test_folders_nested_too_deep_are_named_and_the_rest_is_saved(desk):
    desk.write({"a/" * 201 + "file": "", "main": "x"})
    other = await desk.moved()
    assert other.files() == {"main"}
    assert [why for _, why in other.restored.missing] == ["folders nest over 200 deep there"]


async def test_an_ignored_folder_that_cannot_be_read_is_named_and_spoils_no_diff(desk, monkeypatch):
    desk.write({".gitignore": "pgdata", "pgdata/table": "x", "main": "x"})
    real_open = os.open

    def refusing(name, *arguments, **options):  # Root may read anything.
        if name == "pgdata":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)
    other = await desk.moved()
    assert other.restored.missing == [("workspace/pgdata", "it cannot be read")]
    assert (await desk.patch(None, desk.saved.manifest)).count(b"diff --git") == 2
    assert names(await desk.checked_out()) == {".gitignore", "main"}


async def test_a_folder_of_the_users_is_held_to_its_limits(desk):
    desk.options = {"limits": Limits(max_bytes=98, max_files=100)}
    desk.write({f"app/modules/{number}": "x" for number in range(98)})
    assert (await desk.moved()).files() == desk.files()
    desk.write({"app/modules/more": ""})
    with pytest.raises(Oversize, match=r"100 files.*app/modules': add it to .gitignore"):
        await desk.save()
    shutil.rmtree(desk.workspace / "app")
    desk.write({"app/.git/objects/pack/big.pack": "x" * 99})
    with pytest.raises(Oversize, match=r"98 bytes.*'app/.git': raise the limit"):
        await desk.save()


async def test_a_spent_quota_refuses_files_and_still_takes_the_conversation(desk, office):
    await restart(office, quota_bytes=100_000)
    desk.write({"small": "x"})
    first = await desk.save()
    desk.write({"big": noise(200_000)})
    with pytest.raises(Oversize, match="quota"):
        await desk.save()
    assert office.stored_bytes() < 1000
    (desk.workspace / "big").unlink()
    desk.write({"fits": noise(90_000)})
    assert await desk.save() != first
    write(desk.home, {"agent/history": noise(200_000)})
    alone = await desk.save(home=None, workspace=None)
    assert names((await (await desk.elsewhere()).restore(alone)).home) == {"agent/history"}


async def test_a_store_that_takes_no_pack_loses_nothing(desk, office):
    desk.write({"a": "1"})
    await desk.save()
    packs = office.packs()[0].parent
    packs.rename(aside := Path(f"{packs}.aside"))
    packs.touch()
    desk.write({"b": "2"})
    with pytest.raises(CheckpointError, match="Make room in the store"):
        await desk.save()
    packs.unlink()
    aside.rename(packs)
    assert (await desk.moved()).files() == {"a", "b"}


async def test_a_save_that_builds_on_a_collected_chunk_stores_it_again(desk, office):
    desk.write({"quiet/a": "1"})
    await desk.save()
    office.sql("DELETE FROM chunks")
    desk.write({"b": "2"})
    assert (await desk.moved()).files() == {"quiet/a", "b"}


async def test_a_broken_memo_costs_only_reading_the_files(desk):
    desk.write({"a": "1"})
    await desk.save()
    await desk.reopen()
    (desk.private / "memo").write_bytes((desk.private / "memo").read_bytes()[:30])
    await desk.reopen(is_kept=False)
    desk.write({"b": "2"})
    assert (await desk.moved()).files() == {"a", "b"}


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


async def test_a_full_disk_fails_a_restore_clearly_and_leaves_nothing(desk, small_disk):
    desk.write({"a/small": "1", "big": noise(2_000_000)})
    write(desk.home, {"agent/history": "hello"})
    other = await desk.elsewhere()
    other.workspace = small_disk / "work"
    with pytest.raises(CheckpointError, match="disk is full"):
        await other.restore(await desk.save())
    assert not contents(other.home)
    assert not contents(other.workspace)


@pytest.mark.parametrize("size", [10, 2 * chunks.PUT_BYTES], ids=["in a message", "over HTTP"])
async def test_a_store_that_fails_fails_a_save_of_any_size_and_the_next_is_whole(desk, size):
    packs = Path(desk.office.installation.settings["payload_store"], *chunks.packs_of("default"))
    packs.parent.mkdir(parents=True, exist_ok=True)
    packs.touch()
    desk.write({"file": (data := noise(size))})
    with pytest.raises(CheckpointError, match="Cannot store it"):
        await desk.save()
    packs.unlink()
    assert ((await desk.moved()).workspace / "file").read_bytes() == data
