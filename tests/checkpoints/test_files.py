"""What comes back from a checkpoint, and what it costs."""

import asyncio
import errno
import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from longhaul.checkpoints import CheckpointError
from longhaul.checkpoints.git_metadata import RepositoryCache
from longhaul.checkpoints.store import PACK_BYTES
from tests.checkpoints.desk import contents, git, names, write
from tests.installation import eventually

NAMES = ["a", "a.b", "a0", "-rf", "new\nline", "caf\udce9", "é", "*[x]?", ":(top)", 'q"\\', " s p"]
ACTIONS = ["text", "binary", "append", "link", "folder", "remove", "mode", "rename"]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def edit(chance, root, actions=ACTIONS):
    path = root
    for _ in range(chance.randint(1, 3)):
        if path.is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
        path /= chance.choice(NAMES[: chance.choice([3, len(NAMES)])])
    action = chance.choice(actions)
    if action == "append" and path.is_file() and not path.is_symlink():
        with path.open("ab") as file:
            file.write(chance.randbytes(chance.choice([1, 5000, 200_000])))
        return
    if action == "mode" and path.exists() and not path.is_symlink():
        path.chmod(chance.choice([0o700, 0o750] if path.is_dir() else [0o600, 0o755, 0o666]))
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if action == "text":
        path.write_bytes(b"line %d\r\n" % chance.randrange(3) * chance.randrange(200))
    elif action == "binary":
        path.write_bytes(b"\0" + chance.randbytes(300))
    elif action == "link":
        path.symlink_to(chance.choice(["..", "/nowhere", "missing"]))
    elif action == "folder":
        path.mkdir()
    elif action in ("rename", "hard link"):
        others = [each for each in sorted(root.rglob("*")) if each not in path.parents]
        others = [each for each in others if "repo" not in each.parts]
        if other := others and chance.choice(others):
            if action == "rename":
                other.rename(path)
            elif other.is_file() and not other.is_symlink():
                path.hardlink_to(other)


def overflow(folder):
    """The kernel merges an event only into the one before, so two names take turns."""
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    write(folder, {"tick": "", "tock": ""})
    for _ in range(most // 2 + 1):
        os.utime(folder / "tick")
        os.utime(folder / "tock")


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_TIMES", 1)) * 3))
async def test_a_restored_tree_is_the_original_after_edits_renames_kills_and_overflows(desk, seed):
    chance = random.Random(seed)
    desk.write({"start": "x"})

    def work():
        for _ in range(chance.randint(1, 6)):
            edit(chance, chance.choice([desk.workspace, desk.workspace, desk.home]))
        if chance.random() < 0.2:
            desk.write({".gitignore": "\n".join(chance.sample(NAMES[:3], chance.randrange(3)))})
        write(desk.home, {"agent/history/log": chance.randbytes(10)})

    for _ in range(12):
        work()
        mishap = chance.choice(["overflow", "killed", "killed saving", "slept", *[None] * 6])
        if mishap == "overflow" and sys.platform == "linux":
            overflow(desk.workspace)
        elif mishap == "killed saving":
            saving = asyncio.create_task(desk.save())
            await asyncio.wait([saving], timeout=chance.random() / 50)
            saving.cancel()
            await asyncio.wait([saving])
        elif mishap:
            await desk.reopen(is_kept=mishap == "slept")
        work()
        edit(chance, desk.workspace, ["hard link"])
        other = await desk.moved()
        assert contents(other.workspace) == contents(desk.workspace)
        assert contents(other.home) == contents(desk.home)
        assert not other.restored.missing
        desk = other if chance.random() < 0.15 else desk


@pytest.mark.parametrize("seed", range(3))
async def test_a_diff_applies_to_a_checkout_of_the_earlier_side(desk, seed):
    chance, manifests = random.Random(seed), []
    for _ in range(2):
        for _ in range(30):
            edit(chance, desk.workspace)
        desk.write({"repo/file": chance.randbytes(9)})
        desk.commit("repo")
        manifests.append(await desk.save())
    out = await desk.checked_out(manifests[0])
    # A patch cannot speak of empty folders, and one may stand where a file is to go.
    subprocess.run(["find", out, "-type", "d", "-empty", "-delete"], check=True)
    changes = await desk.patch(*manifests)
    git(out, "apply", input=changes)

    def files(folder):
        found = contents(folder, git=False).items()
        return {name: (mode & 0o100, data) for name, (mode, data, _) in found if data is not False}

    assert files(out) == files(desk.workspace)
    assert b".git/" not in changes


async def test_a_diff_from_nothing_adds_every_file(desk):
    desk.write({"a": "one\n"})
    desk.workspace.joinpath("a").chmod(0o600)
    changes = await desk.patch(None, await desk.save())
    assert changes.startswith(b"diff --git a/a b/a\nnew file mode 100644\n")
    assert changes.endswith(b"+one\n")


async def test_the_home_is_kept_less_its_credentials(desk):
    kept = {"agent/history/1.jsonl": "hello", "agent/tasks": "one", ".npmrc": "x"}
    write(desk.home, {**kept, "agent/credentials": "secret", ".aws/config": "secret"})
    desk.options = {"credential_paths": ["agent/cred*", ".aws"]}
    assert names((await desk.moved()).home) == set(kept)


async def test_a_conversation_alone_gives_no_diff(desk):
    write(desk.home, {"agent/history/1.jsonl": "hello", "agent/tasks": "one"})
    desk.write({"file": "x"})
    manifest = await desk.save(home=None, workspace=None)
    other = await (await desk.elsewhere()).restore(manifest)
    assert (other.restored.parts, names(other.home)) == (
        {"conversation"},
        {"agent/history/1.jsonl"},
    )
    with pytest.raises(CheckpointError, match="no workspace"):
        await desk.patch(None, manifest)


async def test_the_conversation_is_not_followed_through_a_symlink(desk, tmp_path):
    write(tmp_path, {"outside/history/secret": "x"})
    (desk.home / "agent").symlink_to(tmp_path / "outside")
    assert await desk.save(home=None) is None


async def test_the_conversation_can_be_restored_alone(desk):
    write(desk.home, {"agent/history": "hello"})
    desk.write({"file": "x"})
    other = await desk.elsewhere()
    await other.checkpoints.restore(await desk.save(), {"conversation": other.home})
    assert contents(other.home) == contents(desk.home)
    assert not other.workspace.exists()


async def test_nothing_to_keep_and_nothing_changed_store_nothing(desk):
    assert await desk.save() is None
    desk.write({"file": "x"})
    first = await desk.save()
    await desk.reopen(is_kept=False)
    assert await desk.cost() == 0
    assert await desk.save() == first


async def test_times_and_ignored_files_do_not_count_as_a_change_of_the_files(desk):
    desk.write({"src/file": "x", ".gitignore": "cache"})
    ids = []
    for change in {}, {"src/file": "x", "src/cache/a": "1"}, {"src/file": "y"}:
        desk.write(change)
        await desk.save()
        ids.append(desk.checkpoints.files_id)
    assert ids[0] == ids[1] != ids[2] == (await desk.moved()).checkpoints.files_id


async def test_deleting_the_last_file_is_saved(desk):
    desk.write({"file": "x"})
    await desk.save()
    (desk.workspace / "file").unlink()
    assert not contents((await desk.moved()).workspace)


async def test_special_files_and_setuid_are_left_out(desk):
    desk.write({"locked/tool": "x"})
    os.mkfifo(desk.workspace / ".gitignore")
    os.mknod(desk.workspace / "socket", stat.S_IFSOCK | 0o600)
    (desk.workspace / "locked/tool").chmod(0o4755)
    (desk.workspace / "locked").chmod(0o555)
    assert contents((await desk.moved()).workspace, times=False) == {
        "locked": (0o40555, False, 0),
        "locked/tool": (0o100755, b"x", 0),
    }


@pytest.mark.parametrize("age_seconds", [0, 0.1])
async def test_a_rewrite_with_the_same_size_and_mtime_is_noticed(desk, age_seconds):
    for text in ("one", "two"):
        desk.write({"file": text})
        os.utime(desk.workspace / "file", (1, 1))
        await asyncio.sleep(age_seconds)  # Old enough for its stamp to be trusted, or not.
        await desk.save(scan=True)
    assert ((await desk.moved()).workspace / "file").read_text() == "two"


async def test_a_write_to_a_mapping_is_saved_once_it_is_closed_or_by_a_scan(desk):
    desk.write({"db": "0" * 10})
    with (desk.workspace / "db").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        await desk.save()
        mapped[:1] = b"1"
        other = await (await desk.elsewhere()).restore(await desk.save(scan=True))
        assert (other.workspace / "db").read_text() == "1" + "0" * 9
        mapped[:1] = b"2"
    assert ((await desk.moved()).workspace / "db").read_text() == "2" + "0" * 9


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_a_scan_rereads_a_closed_mapping_whose_times_have_not_moved(desk):
    desk.write({"data/db": "00"})
    with (desk.workspace / "data/db").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"1"
        await asyncio.sleep(0.1)  # Old enough for its stamp to be trusted.
        await desk.save()
        mapped[1:] = b"2"  # Only a page's first write moves the times.
    other = await (await desk.elsewhere()).restore(await desk.save(scan=True))
    assert (other.workspace / "data/db").read_text() == "12"


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_a_commit_that_lands_as_a_save_begins_is_saved_with_its_objects(desk, monkeypatch):
    desk.commit()
    await desk.save()
    desk.commit()

    def commit_once(_):
        monkeypatch.undo()
        desk.git("commit", "-qm", "late", "--allow-empty")

    # It is asked between the watch and the scan.
    monkeypatch.setattr(RepositoryCache, "have_changed", commit_once)
    assert (await desk.moved()).git("log", "--format=%s").split() == ["late", "work", "work"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_a_session_that_uses_up_the_watches_gives_them_back_and_scans(desk, monkeypatch):
    from inotify_simple import INotify

    add_watch, used = INotify.add_watch, []

    def add_few(inotify, *arguments):
        used.append(inotify)
        if len(used) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return add_watch(inotify, *arguments)

    monkeypatch.setattr(INotify, "add_watch", add_few)
    for text in "old", "new":
        desk.write({f"{name}/file": text for name in "abcd"})
        assert contents((await desk.moved()).workspace) == contents(desk.workspace)
    assert used[0].closed


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_a_save_looks_only_where_something_has_changed(desk):
    desk.write({"quiet/file": "1", "busy/file": "1"})
    await desk.save()
    quiet = desk.saved.tree.folders["workspace"].folders["quiet"]
    desk.write({"busy/file": "2"})
    await desk.save()
    assert desk.saved.tree.folders["workspace"].folders["quiet"] is quiet


async def test_a_workspace_that_is_made_anew_is_scanned_though_it_has_the_same_inode(desk):
    desk.write({"old": "x"})
    await desk.save()
    shutil.rmtree(desk.workspace)
    desk.write({"new": "x"})
    assert (await desk.moved()).files() == {"new"}


async def test_a_write_under_a_name_that_is_then_removed_is_saved_under_the_other(desk):
    desk.write({"gone/name": "old", "kept/x": ""})
    (desk.workspace / "kept/name").hardlink_to(desk.workspace / "gone/name")
    await desk.save()
    desk.write({"gone/name": "new"})
    shutil.rmtree(desk.workspace / "gone")
    assert ((await desk.moved()).workspace / "kept/name").read_text() == "new"


async def test_a_change_to_the_home_while_the_workspace_is_saved_is_in_the_next_save(desk):
    write(desk.home, {"notes": "old"})
    await desk.save()
    write(desk.home, {"big": noise(30_000_000)})
    packs, saving = len(desk.office.packs()), asyncio.create_task(desk.save())
    await eventually(lambda: len(desk.office.packs()) > packs)
    write(desk.home, {"notes": "new"})
    await saving
    assert ((await desk.moved()).home / "notes").read_text() == "new"


async def test_a_save_costs_its_change_also_after_a_restart_or_a_move(desk):
    desk.write({f"f{number}": str(number) for number in range(5000)} | {"big": noise(3_000_000)})
    write(desk.home, {"agent/history": noise(300_000, 1)})
    await desk.save()
    for step in ("same", "restart", "move"):
        if step == "restart":
            await desk.reopen()
        elif step == "move":
            desk = await desk.moved()
            assert await desk.cost() == 0
        for path in (desk.home / "agent/history", desk.workspace / "big"):
            path.write_bytes(path.read_bytes() + b"more")
        assert 0 < await desk.cost() < 8000
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


async def test_six_bytes_put_into_a_big_file_store_little_of_it(desk):
    data = noise(40_000_000)
    desk.write({"big": data})
    await desk.save()
    desk.write({"big": data[:1_000_000] + b"change" + data[1_000_000:]})
    assert await desk.cost() < 2_200_000
    assert len(desk.office.packs()) <= len(data) // PACK_BYTES + 2
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


async def test_a_growing_conversation_costs_its_new_part_and_stays_in_few_pieces(desk):
    write(desk.home, {"agent/history": ""})
    for step in range(100):
        with (desk.home / "agent/history").open("ab") as history:
            history.write(noise(3000, step))
        await desk.save()
    assert desk.office.stored_bytes() < 6 * 300_000
    assert len(desk.saved.tree.folders["conversation"].folders["agent"].files["history"].pieces) < 9
    assert contents((await desk.moved()).home) == contents(desk.home)


async def test_a_sparse_file_costs_only_its_data_and_comes_back_sparse(desk):
    with (desk.workspace / "disk.img").open("wb") as image:
        image.truncate(1 << 40)
        image.seek(1 << 30)
        image.write(b"plum")
    assert await desk.cost() < 5000
    with ((await desk.moved()).workspace / "disk.img").open("rb") as image:
        status = os.fstat(image.fileno())
        assert (status.st_size, os.pread(image.fileno(), 6, (1 << 30) - 1)) == (
            1 << 40,
            b"\0plum\0",
        )
        assert status.st_blocks < 50_000


async def test_another_session_with_the_same_files_stores_only_their_listing(desk, office):
    files = {".gitignore": "deps", "big": noise(300_000), "deps/big": noise(300_000, 1)}
    desk.write(files)
    await desk.save()
    second = await office.desk()
    second.write(files)
    assert await second.cost() < 2000


async def test_what_is_ignored_and_the_home_are_encrypted_and_out_of_diffs(desk, office):
    secret, plain = noise(500, 1), noise(500, 2)
    desk.write({".gitignore": ".env\ndeps", ".env": secret, "deps/a": secret + b"a", "main": plain})
    write(desk.home, {".npmrc": secret + b"b"})
    changes = await desk.patch(None, await desk.save())
    stored = b"".join(each.read_bytes() for each in office.packs())
    assert (plain in stored, secret in stored) == (True, False)
    assert changes.count(b"diff --git") == 2


async def test_a_fork_gets_scripts_and_links_that_name_its_own_folders(desk, office):
    here = str(desk.workspace)
    desk.write({".gitignore": "venv", "notes": here, "venv/pip": f"#!{here}/venv/python {here}-2"})
    desk.write({"venv/binary": f"\0{here}", ".git/description": here})
    write(desk.home, {"agent/history": here})
    (desk.workspace / "venv/python").symlink_to(desk.home / "python")
    fork = await office.desk()
    moved = {desk.workspace: fork.workspace, desk.home: fork.home}
    await fork.restore(await desk.save(), source=desk.store.blobs, moved=moved)
    again = await fork.moved()
    assert (again.workspace / "venv/pip").read_text() == f"#!{fork.workspace}/venv/python {here}-2"
    assert (again.workspace / "venv/python").readlink() == fork.home / "python"
    assert (again.workspace / "notes").read_text() == str(fork.workspace)
    assert (again.workspace / ".git/description").read_text() == here
    assert (again.home / "agent/history").read_text() == here
    assert (again.workspace / "venv/binary").read_text() == f"\0{here}"


CHURN = """
import itertools, os, shutil
print(flush=True)
for n in itertools.count():
    with open("../home/agent/history", "a") as log:
        log.write(f"{n}\\n")
    path = f"p{n % 7}"
    shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else None
    os.unlink(path) if os.path.lexists(path) else None
    if n % 3 == 0:
        os.mkdir(path)
        open(path + "/file", "w").write("x" * n)
    elif n % 3 == 1:
        os.symlink("../outside", path)
    else:
        open(path, "w").write("x" * n)
"""


async def test_files_may_change_and_vanish_during_a_save(desk):
    write(desk.root, {"home/agent/history": "", "outside/file": "secret"})
    command = [sys.executable, "-c", CHURN]
    with subprocess.Popen(command, cwd=desk.workspace, stdout=subprocess.PIPE) as churn:
        try:
            churn.stdout.readline()
            manifests = [await desk.save() for _ in range(12)]
            assert churn.poll() is None
        finally:
            churn.kill()
    for manifest in manifests[::4]:
        other = await (await desk.elsewhere()).restore(manifest)
        history = (other.home / "agent/history").read_bytes()
        assert (desk.home / "agent/history").read_bytes().startswith(history)
        assert b"secret" not in [data for _, data, _ in contents(other.workspace).values()]
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


REWRITE = """
import itertools, os
fd = os.open("db", os.O_WRONLY)
print(flush=True)
for n in itertools.count():
    os.pwrite(fd, b"%12d" % n, 5_000_000)
    os.pwrite(fd, b"%12d" % n, 0)
"""


async def test_a_file_that_is_rewritten_as_it_is_read_is_whole_or_named(desk):
    def stamps(folder):
        data = (folder / "db").read_bytes()
        return int(data[:12]), int(data[5_000_000:])

    desk.write({"db": b"%12d" % -1 + noise(5_000_000 - 12) + b"%12d" % -1})
    await desk.save()
    command = [sys.executable, "-c", REWRITE]
    with subprocess.Popen(command, cwd=desk.workspace, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            others = [(await desk.moved(), desk.saved.missing) for _ in range(3)]
        finally:
            writer.kill()
    for other, missing in others:
        first, last = stamps(other.workspace)
        assert last - first in (0, 1)
        assert list(other.restored.missing) == list(missing)
        assert missing in ([], [("workspace/db", "it kept changing while it was read")])
    assert stamps((await desk.moved()).workspace) == stamps(desk.workspace)
    assert not desk.saved.missing
