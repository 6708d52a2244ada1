"""What a worker's disk keeps of sessions that have left, and what it takes care not to harm."""

import asyncio
import gc
import re
import shutil
import time

import pytest

from longhaul import Refusal
from longhaul.runtime.workspace import disk, disk_record
from longhaul_contracts.subjects import SessionKey

S = SessionKey.of("default", "s")


async def run(own, session=S, generation=1, **changes):
    """Puts a session in place, with a file of work and a sign-in."""
    record = disk_record.DiskRecord(
        **session._asdict(), bound_at="then", generation=generation, seq=1, is_ready=True
    ).but(**changes)
    own.reclaim(session)
    await own.start_afresh(session)
    await own.place(record)
    (own.placed(session) / "work").write_text(str(generation))
    (own.placed(session, "home") / ".codex").mkdir()
    (own.placed(session, "home") / ".codex/auth.json").write_text("secret")
    return record


def files(folder):
    found = (each for name in ("work", "auth.json") for each in folder.rglob(name))
    return sorted(each.read_text() for each in found)


async def test_only_what_may_be_the_only_copy_outlasts_a_killed_worker(tmp_path):
    names = "working unsaved resting written preparing rebooted"
    keys = {name: SessionKey.of("default", name) for name in names.split()}
    async with disk.claim(tmp_path, kept=5) as killed:
        await run(killed, keys["working"], 1)
        await run(killed, keys["unsaved"], 2, is_unsaved=True, resting_since_ns=2**62)
        await run(killed, keys["resting"], 3, resting_since_ns=2**62)
        await run(killed, keys["written"], 4, resting_since_ns=time.time_ns())
        await run(killed, keys["preparing"], 5, is_ready=False)
        record = await run(killed, keys["rebooted"], 6)
        (killed.folder(record.session) / disk_record.FILE).write_bytes(
            record.but(booted_at=1).encode()
        )
    # As release 0.1 left them, with no record.
    for folder in (
        "longhaul-0/old-0123456789abcdef/checkpoints",
        "workspaces/old-0123456789abcdef",
    ):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "work").write_text("old")

    async with disk.claim(tmp_path, kept=0) as own:
        assert own.id == killed.id
        assert {each.token for each in own.sessions} == {"working", "unsaved", "written"}
        assert files(tmp_path) == ["1", "2", "4"]
        await own.tidy(stopped=own.sessions, superseded=[keys["working"], keys["unsaved"]])
        assert (files(tmp_path), files(tmp_path / "longhaul-0/superseded")) == (["2", "4"], ["2"])
    async with disk.claim(tmp_path, kept=0) as own:
        await own.tidy(deleted=own.sessions)
    assert files(tmp_path) == []


async def test_saved_folders_are_evicted_and_go_with_their_worker(tmp_path):
    async with disk.claim(tmp_path, kept=1) as own:
        for number in 1, 2, 3:
            record = await run(own, SessionKey.of("default", str(number)), number)
            await own.keep(record, is_clean=number > 1)
        assert files(tmp_path) == ["1", "3"]
        record = await run(own, generation=4)
        await own.tidy(deleted=[S])
        await own.keep(record, is_clean=False)
    assert files(tmp_path) == ["1"]


async def test_an_only_copy_is_kept_though_the_lease_ends_as_its_session_leaves(tmp_path):
    async with disk.claim(tmp_path, kept=0) as own:
        keeping = asyncio.create_task(own.keep(await run(own, is_unsaved=True), is_clean=False))
        await asyncio.sleep(0)
        assert keeping.cancel()
        await asyncio.wait([keeping])
        assert own.reclaim(S).is_only_copy


async def test_folders_that_the_agent_made_anew_or_deleted_are_kept_and_erased(tmp_path):
    async with disk.claim(tmp_path, kept=0) as own:
        record = await run(own, is_unsaved=True)
        for part in "workspace", "home":
            shutil.rmtree(own.placed(S, part))
        own.placed(S).mkdir()
        (own.placed(S) / "work").write_text("anew")
        await own.keep(record, is_clean=False)
        assert (own.sessions, files(own.stowed(S))) == ([S], ["anew"])
        await own.tidy(deleted=[S])
        assert files(tmp_path) == []


async def test_a_worker_that_wakes_after_a_takeover_harms_nothing(tmp_path):
    async with disk.claim(tmp_path, kept=1) as frozen, disk.claim(tmp_path, kept=1) as successor:
        assert frozen.id != successor.id
        record = await run(frozen)
        assert await successor.adopt(S, "then", after=0) is None
        await run(successor, generation=2)
        assert files(frozen.folder(S)) == ["1"]

        await frozen.keep(record, is_clean=False)
        with pytest.raises(Refusal, match="fenced"):
            await frozen.place(record)
        await frozen.tidy(superseded=[S])
        assert files(tmp_path) == ["2", "secret"]
        assert files(successor.placed(S)) == ["2"]


async def test_a_worker_takes_over_the_only_copy_of_a_dead_one(tmp_path):
    async with disk.claim(tmp_path, kept=1) as own:
        async with disk.claim(tmp_path, kept=1) as dead:
            await run(dead, generation=3)
        assert await own.adopt(S, "then", after=3) is None
        assert await own.adopt(S, "a later binding", after=0) is None
        assert (await own.adopt(S, "then", after=0)).record.generation == 3
        assert files(tmp_path) == files(own.stowed(S)) == ["3"]


async def test_no_link_is_followed_to_a_credential_file(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / ".credentials.json").write_text("the user's")
    async with disk.claim(tmp_path / "disk", kept=1) as own:
        record = await run(own)
        (own.placed(S, "home") / ".claude").symlink_to(outside)
        await own.keep(record, is_clean=True)
    assert await asyncio.to_thread((outside / ".credentials.json").exists)


async def test_the_id_and_the_lock_are_put_back_after_work_dir_is_emptied(tmp_path):
    async with disk.claim(work_dir := tmp_path / "work", kept=0) as own:
        shutil.rmtree(work_dir)
        await own.keep(await run(own, is_unsaved=True), is_clean=False)
        async with disk.claim(work_dir, kept=0) as other:
            assert (other.id != own.id, other.sessions) == (True, [])
    async with disk.claim(work_dir, kept=0) as restarted:
        assert (restarted.id, restarted.sessions) == (own.id, [S])
        shutil.rmtree(work_dir)
        async with disk.claim(work_dir, kept=0):
            with pytest.raises(OSError, match="another worker has taken it"):
                await run(restarted)


async def test_a_deleted_folder_leaves_no_compiled_pattern_in_memory(tmp_path):
    async with disk.claim(tmp_path, kept=0) as own:

        async def patterns_after(sessions):
            for _ in range(sessions):
                await own.keep(await run(own), is_clean=True)
            gc.collect()
            return sum(type(each) is re.Pattern for each in gc.get_objects())

        before = await patterns_after(1)
        # Other work in this process may compile a few meanwhile.
        assert await patterns_after(40) - before < 20
        assert files(tmp_path) == []
