"""What comes back from a checkpoint, and what it costs."""

import asyncio
import os
import random
import shutil
import stat
import subprocess
import sys

import pytest

from longhaul.checkpoints import CheckpointError, checkout, parts
from tests.checkpoints.desk import MemoryBlobs, contents, git, patch, write

NAMES = ["a", "a.b", "a0", "-rf", "new\nline", "caf\udce9", "é", "*[x]?", ":(top)", 'q"\\', " s p"]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def edit(chance, root):
    path = root
    for _ in range(chance.randint(1, 3)):
        if path.is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
        path /= chance.choice(NAMES[: chance.choice([3, len(NAMES)])])
    action = chance.choice(["text", "text", "binary", "link", "folder", "remove", "mode"])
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


@pytest.mark.parametrize("seed", range(3))
async def test_random_edits_survive_moves_between_workers(desk, seed):
    chance = random.Random(seed)
    desk.write({"start": "x"})
    for _ in range(40):
        for _ in range(chance.randint(1, 5)):
            edit(chance, desk.workspace)
        write(desk.home, {"agent/history/log": chance.randbytes(10)})
        manifest = await desk.save()
        if chance.random() < 0.1:
            desk.reopen()
        elif chance.random() < 0.15:
            other = await desk.elsewhere().restore(manifest)
            assert contents(other.workspace) == contents(desk.workspace)
            assert contents(other.home) == contents(desk.home)
            desk = other
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


@pytest.mark.parametrize("seed", range(3))
async def test_a_diff_applies_to_a_checkout_of_the_earlier_side(desk, tmp_path, seed):
    chance, manifests = random.Random(seed), []
    for _ in range(2):
        for _ in range(30):
            edit(chance, desk.workspace)
        desk.write({"repo/file": chance.randbytes(9)})
        desk.commit("repo")
        manifests.append(await desk.save())
    await checkout(desk.blobs, manifests[0], tmp_path / "out")
    # A patch cannot speak of empty folders, and one may stand where a file is to go.
    subprocess.run(["find", tmp_path / "out", "-type", "d", "-empty", "-delete"], check=True)
    changes = await patch(desk.blobs, *manifests)
    git(tmp_path / "out", "apply", input=changes)

    def files(folder):
        found = contents(folder, git=False).items()
        return {name: (mode & 0o100, data) for name, (mode, data) in found if data is not False}

    assert files(tmp_path / "out") == files(desk.workspace)
    assert b".git/" not in changes


async def test_a_diff_from_nothing_adds_every_file(desk):
    desk.write({"a": "one\n"})
    desk.workspace.joinpath("a").chmod(0o600)
    changes = await patch(desk.blobs, None, await desk.save())
    assert changes.startswith(b"diff --git a/a b/a\nnew file mode 100644\n")
    assert changes.endswith(b"+one\n")


async def test_only_the_named_paths_of_the_home_are_kept(desk):
    write(desk.home, {"agent/history/1.jsonl": "hello", "agent/credentials": "secret"})
    desk.write({"file": "x"})
    manifest = await desk.checkpoints.save(desk.home, ["agent/history", "absent/file"], None)
    other = await desk.elsewhere().restore(manifest)
    assert set(contents(other.home)) == {"agent", "agent/history", "agent/history/1.jsonl"}
    assert not contents(other.workspace)
    with pytest.raises(CheckpointError, match="no workspace"):
        await patch(desk.blobs, None, manifest)


async def test_the_conversation_is_not_followed_through_a_symlink(desk, tmp_path):
    write(tmp_path, {"outside/history/secret": "x"})
    (desk.home / "agent").symlink_to(tmp_path / "outside")
    assert await desk.save() is None


async def test_the_conversation_can_be_restored_alone(desk):
    write(desk.home, {"agent/history": "hello"})
    desk.write({"file": "x"})
    other = desk.elsewhere()
    await other.checkpoints.restore(await desk.save(), other.home, None)
    assert contents(other.home) == contents(desk.home)
    assert not other.workspace.exists()


async def test_nothing_to_keep_and_nothing_changed_need_no_git(desk, monkeypatch):
    with monkeypatch.context() as changed:
        changed.setenv("PATH", "")
        assert await desk.save() is None
    assert not desk.private.exists()
    desk.write({"file": "x"})
    first = await desk.save()
    monkeypatch.setenv("PATH", "")
    desk.reopen()
    desk.write({"file": "x"})
    assert await desk.cost() == 0
    assert await desk.save() == first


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
    assert contents((await desk.moved()).workspace) == {
        "locked": (0o40555, False),
        "locked/tool": (0o100755, b"x"),
    }


@pytest.mark.parametrize("age_seconds", [0, 0.1])
async def test_a_rewrite_with_the_same_size_and_mtime_is_noticed(desk, age_seconds):
    for text in ("one", "two"):
        desk.write({"file": text})
        os.utime(desk.workspace / "file", (1, 1))
        await asyncio.sleep(age_seconds)  # Old enough for its stamp to be trusted, or not.
        await desk.save()
    assert ((await desk.moved()).workspace / "file").read_text() == "two"


async def test_a_save_costs_its_change_also_after_a_restart_or_a_move(desk):
    desk.write({f"f{number}": str(number) for number in range(500)} | {"big": noise(300_000)})
    write(desk.home, {"agent/history": noise(300_000, 1)})
    await desk.save()
    for step in ("same", "restart", "move"):
        if step == "restart":
            desk.reopen()
        elif step == "move":
            desk = await desk.moved()
            assert await desk.cost() == 0
        for path in (desk.home / "agent/history", desk.workspace / "big"):
            path.write_bytes(path.read_bytes() + b"more")
        assert 0 < await desk.cost() < 3000


async def test_a_long_chain_is_folded_without_sending_everything_again(desk):
    desk.write({"big": noise(300_000)})
    await desk.save()
    for number in range(35):
        desk.write({f"f{number}": str(number)})
        assert await desk.cost() < 12_000
    assert len(await parts(desk.blobs, await desk.save())) < 10
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


async def test_a_full_pack_is_sent_once_the_changes_outweigh_the_last(desk):
    lengths = []
    for number in range(33):
        desk.write({"file": noise(1000, number)})
        lengths.append(len(await parts(desk.blobs, await desk.save())))
    assert lengths == [*range(1, 33), 1]


async def test_the_private_folder_does_not_keep_a_copy_of_every_version(desk, monkeypatch):
    monkeypatch.setattr("longhaul.checkpoints.session._SLACK_BYTES", 0)
    desk.write({"big": noise(100_000, 1)})
    for number in range(34):
        write(desk.home, {"agent/history": noise(100_000) + b"x" * number})
        await desk.save()
    assert sum(each.stat().st_size for each in desk.private.rglob("*")) < 500_000
    assert contents((await desk.moved()).home) == contents(desk.home)


async def test_a_fork_needs_nothing_of_its_parent_after_its_first_save(desk):
    desk.write({"file": "x"})
    fork = await desk.elsewhere(MemoryBlobs()).restore(await desk.save(), source=desk.blobs)
    fork.reopen()
    assert contents((await fork.moved()).workspace) == contents(desk.workspace)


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
        other = await desk.elsewhere().restore(manifest)
        history = (other.home / "agent/history").read_bytes()
        assert (desk.home / "agent/history").read_bytes().startswith(history)
        assert b"secret" not in [data for _, data in contents(other.workspace).values()]
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


async def test_a_crowded_folder_is_the_same_whether_its_tree_is_patched_or_made_anew(desk):
    desk.write({f"f{number}": "same" for number in range(1000)} | {"x100644 f1": "same", "d/a": ""})
    await desk.save()
    for change in {"f7": "new"}, {"f1": "new"}, {"d/a": "new", "f7": "newer"}, {"g": ""}:
        desk.write(change)
        manifest = await desk.save()
    other = await desk.elsewhere().restore(manifest)
    assert other.files() == desk.files()
