"""The parts of a remote sandbox that need no far side: lists of changes, and the wire's rules."""

import asyncio
import contextlib
import io
import os
import socket
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from longhaul.runtime.sandboxes.remote import changes, folder_sync, wire
from longhaul.runtime.sandboxes.remote.changes import END, PIECE, Bounds, Receiver, record
from longhaul.runtime.sandboxes.remote.tree import Tree
from tests.runtime.sandboxes.far import names

FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
ROOMY = Bounds(1 << 30, 1000)


class Pair:
    def __init__(self, root):
        self.worker, self.guest, self.outside = (root / e for e in ("worker", "guest", "outside"))
        for each in (self.worker, self.guest, self.outside):
            each.mkdir()
        self.ours, self.theirs = Tree(str(self.worker), ["keep/private"]), Tree(str(self.guest))

    def receive(self, data, bounds=ROOMY):
        Receiver(self.ours, io.BytesIO(data), bounds, wins=False).run()

    def sync(self, meanwhile=lambda: None):
        """Gives what went each way."""
        changes.send(self.theirs, pulled := io.BytesIO())
        self.receive(pulled.getvalue())
        changes.send(self.ours, pushed := io.BytesIO())
        meanwhile()
        Receiver(self.theirs, io.BytesIO(pushed.getvalue()), ROOMY, wins=True).run()
        return pulled.getvalue(), pushed.getvalue()

    def agreed(self):
        self.sync()
        assert self.sync() == (END, END)
        assert described(self.worker) == described(self.guest)
        return {name: content for name, (_, content) in described(self.worker).items()}


@pytest.fixture
def pair(tmp_path):
    pair = Pair(tmp_path)
    yield pair
    pair.ours.close()
    pair.theirs.close()


def described(root):
    def content(path):
        return str(path.readlink()) if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {str(e.relative_to(root)): (e.lstat().st_mode, content(e)) for e in root.rglob("*")}


def entry(path, mode=FILE, data=b"x"):
    pieces = b"" if stat.S_ISDIR(mode) else PIECE.pack(len(data)) + data
    return record(path, mode) + pieces + PIECE.pack(0)


@pytest.mark.parametrize("side", ["worker", "guest"])
def test_every_kind_of_change_crosses_and_only_changes_do(pair, side):
    root, odd = getattr(pair, side), os.fsdecode(b"odd \xff\n")
    (root / "a/empty").mkdir(parents=True)
    (root / "a/big").write_bytes(big := os.urandom(2_500_000))
    (root / odd).touch(0o755)
    (root / "link").symlink_to(pair.outside)
    links = {"link": str(pair.outside)}
    assert pair.agreed() == {"a": True, "a/empty": True, "a/big": big, odd: b"", **links}
    (root / odd).chmod(0o600)
    (root / "a").chmod(0o700)
    (root / "a/empty").rmdir()
    (root / "a/empty").write_text("a file now")
    (root / "link").unlink()
    (root / "link/in").mkdir(parents=True)
    assert sum(map(len, pair.sync())) < 1000
    assert pair.agreed().keys() == {"a", "a/empty", "a/big", odd, "link", "link/in"}
    assert (pair.worker / "a/big").stat().st_mtime_ns == (pair.guest / "a/big").stat().st_mtime_ns
    assert names(pair.outside) == []


def test_a_rewrite_that_keeps_the_size_and_the_time_is_seen(pair):
    for number in range(10):
        (pair.guest / "file").write_text(str(number))
        os.utime(pair.guest / "file", (1, 1))
        assert pair.agreed() == {"file": b"%d" % number}


def test_the_guest_wins_even_with_a_write_that_comes_during_the_sync(pair):
    for name in ("edited", "removed", "late"):
        (pair.worker / name).write_text("old")
    pair.sync()
    (pair.worker / "edited").unlink()
    (pair.guest / "edited").write_text("guest")
    (pair.worker / "removed").write_text("worker")
    (pair.guest / "removed").unlink()
    (pair.worker / "late").write_text("worker")
    pair.sync(meanwhile=lambda: (pair.guest / "late").write_text("guest"))
    assert pair.agreed() == {"edited": b"guest", "late": b"guest"}


@pytest.mark.parametrize("remover", ["worker", "guest"])
def test_a_new_file_outlives_the_removal_of_its_folder_on_the_other_side(pair, remover):
    (pair.worker / "a").mkdir()
    (pair.worker / "a/old").touch()
    pair.sync()
    one, other = (pair.worker, pair.guest) if remover == "worker" else (pair.guest, pair.worker)
    (one / "a/old").unlink()
    (one / "a").rmdir()
    (other / "a/new").touch()
    assert pair.agreed() == {"a": True, "a/new": b""}


@pytest.mark.parametrize("name", ["../outside/x", "a/../../outside/x", "{}/x", "a//b", ".", "a\0"])
def test_a_name_that_leaves_the_folder_is_refused(pair, name):
    with pytest.raises(ValueError, match="is no"):
        pair.receive(entry(name.format(pair.outside)) + END)
    assert names(pair.outside) == names(pair.worker) == []


def test_nothing_is_written_removed_or_opened_up_through_a_link(pair):
    (pair.outside / "file").write_text("outside")
    before = described(pair.outside.parent)["outside"], described(pair.outside)
    folder, file = bytes(pair.outside), bytes(pair.outside / "file")
    links = [entry(name, LINK, folder) for name in "abc"] + [entry("d", LINK, file)]
    uses = [
        entry("a/new"),
        record("b/file", 0),
        entry("c", FOLDER | 0o777),
        entry("d", FILE | 0o4000),
    ]
    pair.receive(b"".join([*links, *uses, END]))
    assert (described(pair.outside.parent)["outside"], described(pair.outside)) == before
    assert described(pair.worker)["d"] == (FILE, b"x")


def test_a_private_path_and_a_socket_survive_whatever_is_sent(pair):
    (pair.worker / "keep").mkdir()
    (pair.worker / "keep/private").write_text("secret")
    with socket.socket(socket.AF_UNIX) as ours, wire.socket_address(pair.worker / "s") as address:
        ours.bind(address)
    sent = [entry("keep/private"), entry("keep/private/x"), record("keep/private", 0)]
    sent += [entry("keep"), entry("s", LINK), entry("s/x"), record("s", 0), END]
    pair.receive(b"".join(sent))
    assert (pair.worker / "keep/private").read_text() == "secret"
    assert stat.S_ISSOCK((pair.worker / "s").lstat().st_mode)


def test_the_bounds_hold_across_syncs_and_within_one(pair):
    bounds = Bounds(size_bytes=10, entries=3)
    for _ in range(2):  # A replacement frees the room that it takes.
        pair.receive(entry("a", data=b"x" * 6) + END, bounds)
    for data, option in [
        (entry("b", data=b"x" * 5), "max_bytes"),
        (entry("a", data=b"x" * 6) * 2, "max_bytes"),
        (record("b", FILE) + PIECE.pack(2**32 - 1), "max_bytes"),
        (record("none", 0) * 7, "max_files"),
        (entry("c/d/e"), "max_files"),
    ]:
        with pytest.raises(ValueError, match=option):
            pair.receive(data + END, bounds)
    assert names(pair.worker) == ["a", "c"]


def test_a_list_that_breaks_off_anywhere_leaves_whole_files(pair):
    pair.receive(entry("a", data=b"old") + entry("b") + END)
    before, data = described(pair.worker), entry("a", data=b"new")
    for length in range(len(data)):
        with pytest.raises(EOFError):
            pair.receive(data[:length])
        assert described(pair.worker) == before


def test_a_folder_that_has_taken_our_place_is_not_written_to(pair):
    pair.worker.rename(pair.outside / "stowed")
    pair.worker.mkdir()
    pair.receive(entry("late") + END)
    assert names(pair.worker) == []


def test_a_folder_within_another_is_synced_once_unless_a_private_one_lies_between():
    folders = [Path("/srv/app/.work/space"), Path("/srv/app"), Path("/srv/app/lib")]
    private = [Path("/srv/app/.work"), Path("/srv")]
    given = SimpleNamespace(home=Path("/srv/h/home"), folders=folders, private=private)
    roots = folder_sync.roots(given)
    assert roots == {folders[1]: [".work"], folders[0]: [], given.home: []}
    assert folder_sync.parents(list(roots)) == [Path("/srv")]


CHUNK = wire.HEADER.pack(wire.DATA, 0, wire.CHUNK_BYTES) + bytes(wire.CHUNK_BYTES)


@pytest.mark.parametrize(
    "sent",
    [
        CHUNK * (wire.WINDOW_BYTES // wire.CHUNK_BYTES + 1),
        wire.HEADER.pack(wire.DATA, 0, 2**31),
        wire.HEADER.pack(wire.OPEN, 1, 2) + b"{}",
        b"command not found\n",
    ],
    ids=["past its window", "a huge frame", "a channel of its own", "garbage"],
)
async def test_a_guest_that_breaks_the_wires_rules_is_cut_off(sent):
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    with theirs, contextlib.closing(writer):
        (line := wire.Wire(reader, writer)).open()
        reader.feed_data(sent)
        reader.feed_eof()
        with pytest.raises(ValueError, match="it sent"):
            await line.listen()
