"""Deleting a session: what goes, what stays, and what cannot bring it back."""

import secrets
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from longhaul import Client, Refusal
from longhaul.testing.servers import docker_answers
from longhaul.transport.files import File
from longhaul_contracts import events, subjects
from longhaul_contracts.model import timestamp
from tests.archive.places import CONTROL, erased
from tests.installation import eventually
from tests.payloads.test_stores import store  # noqa: F401
from tests.runtime.sessions import ALLOW, first, logged, play, shell

ALWAYS_THERE = {"migrations", "leases", "collections"}
# These are the tenant's, and name no session.
ALWAYS_THERE |= {"chunk_stores", "chunk_keys", "dropped_packs"}


async def messages(product):
    streams = (subjects.stream_name("default", each) for each in subjects.STREAMED)
    jetstream = product.nats.jetstream()
    return sum([(await jetstream.stream_info(each)).state.messages for each in streams])


async def test_a_deleted_session_leaves_only_what_it_spent(here, product):
    await here.worker(idle_seconds=0.05)
    options = {"labels": {"who": "walrus"}, "credentials": {"key": "a secret"}}
    session = await here.client.open("s", agent="scripted", policy=ALLOW, **options)
    await (await session.prompt("walrus", attachments=[File("a.txt", b"walrus")])).result()
    await shell(session, "echo walrus > f")
    await here.age(session)
    spent, purses = await here.client.usage(by="day"), here.tables()["purses"]
    assert here.payloads("s")
    assert list(here.root.glob("worker-*/**/f"))
    assert await messages(product)
    assert {"events", "commands", "credentials", "labels", "transcript"} <= here.tables().keys()

    # Its row is old, but JetStream still remembers its events' ids.
    assert (await erased(session)).reusable_at > timestamp(int(time.time() + 30) * 1000)
    assert here.tables().keys() - ALWAYS_THERE == {"deletions", "usage", "purses"}
    assert not (here.store / "default/s").exists()
    assert not here.payloads()
    assert not await messages(product)
    await eventually(lambda: not list(here.root.glob("worker-*/**/f")))
    with pytest.raises(Refusal, match="unknown-session"):
        await session.summary()

    here.sql("SELECT longhaul.sum_purses_again()")
    assert here.tables()["purses"] == purses
    assert spent.total.steps
    assert await here.client.usage(by="day") == spent
    assert not (await here.client.usage(by="session")).rows

    await here.free_ids()
    again = await here.client.open("s", agent="scripted", policy=ALLOW)
    assert await shell(again, "ls; echo new") == "new"
    assert await here.verified()


@pytest.mark.skipif(docker_answers(), reason="The files of a container are out of reach.")
async def test_only_its_own_messages_are_overwritten_in_the_files_of_nats(bare, product):
    await bare.installation.start(*CONTROL)
    doomed, other = [await bare.client.open(name, agent="scripted") for name in ("s", "other")]
    jetstream, marks = product.nats.jetstream(), [secrets.token_hex().encode() for _ in range(2)]
    for number in range(50):
        session, mark = ("other", marks[1]) if number % 5 == 2 else ("s", marks[0])
        await jetstream.publish(f"longhaul.default.event.{session}", mark)
    await jetstream.publish("longhaul.default.rpc.s.x-shop.echo", marks[0])
    port = urlsplit(bare.settings().nats_url).port
    [pid] = {
        each.pid
        for each in psutil.net_connections()
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port
    }
    opened = [Path(each.path) for each in psutil.Process(pid).open_files()]
    [streams] = {each.parents[2] for each in opened if each.suffix == ".blk"}

    def counts():
        files = b"".join(each.read_bytes() for each in streams.glob("*/msgs/*.blk"))
        return [files.count(each) for each in marks]

    await eventually(lambda: counts() == [41, 10])
    await erased(doomed)
    assert counts() == [0, 10]
    assert (await other.summary()).head == 1


async def test_a_running_session_goes_only_by_force_and_stays_gone(here, tmp_path):
    session = await here.client.open("s", agent="scripted", policy=ALLOW)
    await play(session, {"shell": f"echo $$ > f; cp f {tmp_path}/pid; sleep 600"})
    await eventually((tmp_path / "pid").exists)
    with pytest.raises(Refusal, match="session-busy"):
        await session.delete()
    assert (await session.summary()).state == "running"

    assert (await erased(session, force=True)).reusable_at
    await eventually(lambda: not list(here.root.glob("worker-*/**/f")))
    with pytest.raises(Refusal, match="session-deleted"):
        await here.client.open("s", agent="scripted", policy=ALLOW)
    with pytest.raises(Refusal, match="unknown-session"):
        await session.prompt("hello")
    assert (await session.delete()).erased

    # What was still on its way is caught when the id is freed.
    await session.payloads.put(File("late", b"late").open())
    await here.free_ids()
    assert not here.payloads()
    assert not {"sessions", "events"} & here.tables().keys()


@pytest.mark.slow
async def test_another_journal_finishes_an_erasure_and_old_frames_are_refused(bare, product):
    journal = await bare.installation.start("journal")
    others = await bare.installation.start("binder", "payloads")
    session = await bare.client.open("s", agent="scripted")
    await session.payloads.put(File("a", b"a").open())
    await bare.age(session)
    await others.stop()
    async with Client(bare.settings().nats_url, timeout=0.3) as hasty:
        with pytest.raises(Refusal, match="unavailable"):  # Its bootstrap stays in the stream.
            await hasty.open("s", agent="scripted")
    await session.delete()

    async def is_stuck():
        return "No longhaul service answered" in ((await session.deletion()).note or "")

    await eventually(is_stuck)
    await journal.stop()
    assert bare.payloads("s")
    bare.sql("UPDATE longhaul.deletions SET due_at = now()")  # Any claim has lapsed.
    await bare.installation.start("journal", "payloads")
    assert (await erased(session)).reusable_at
    assert not bare.payloads()
    passes = "SELECT due_at > quiet_at + interval '1 second', stage FROM longhaul.deletions"
    bare.sql("UPDATE longhaul.deletions SET quiet_at = now(), due_at = now()")
    await eventually(lambda: bare.sql(f"{passes} WHERE claim IS NULL") == [(True, "erased")])
    await bare.installation.start("binder")
    await bare.free_ids()
    assert "sessions" not in bare.tables()
    assert not await messages(product)


@pytest.mark.slow
async def test_a_worker_that_missed_the_erasure_does_not_reuse_its_files(here, monkeypatch):
    monkeypatch.setattr("longhaul_contracts.work.ERASED", "longhaul._worker.wake._unheard")
    await here.worker(idle_seconds=0.05, slots=1)
    monkeypatch.undo()
    # Nor does it ask what has become of the sessions whose files it keeps.
    monkeypatch.setattr("longhaul_contracts.work.KEPT_PER_CLAIM", 0)
    session = await here.client.open("s", agent="scripted", policy=ALLOW)
    await shell(session, "touch old")
    await here.age(session)
    await erased(session)
    await here.free_ids()
    assert list(here.root.glob("worker-*/**/old"))

    blocker = await here.client.open(agent="scripted", policy=ALLOW)
    busy = await play(blocker, {"shell": "sleep 600"})
    await first(busy, events.ToolStarted)
    other = await here.installation.start("runtime", work_dir=here.root / "other")
    again = await here.client.open("s", agent="scripted", policy=ALLOW)
    await shell(again, "touch new")
    await other.stop()
    await blocker.interrupt()
    assert await shell(again, "ls") == "new"
    assert [each.generation for each in await logged(again, events.RuntimeAttached)] == [1, 2]


@pytest.mark.slow
async def test_a_store_that_cannot_remove_still_works_and_says_so(store, bare):  # noqa: F811
    await bare.installation.start(*CONTROL, payload_store="memory:")
    session = await bare.client.open("s", agent="scripted")
    await session.payloads.put(File("a", b"a").open())
    assert "left in the extension's store" in (await erased(session)).note
    assert "events" not in bare.tables()
