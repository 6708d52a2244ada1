"""Payloads that nothing refers to are removed, and no others."""

import io
import os
import time

import pytest

from longhaul.bus import connection
from longhaul.client import Session
from longhaul.core.session import overflow
from longhaul.payloads import garbage_collector
from longhaul.payloads.store import Store
from longhaul.transport.files import File
from longhaul_contracts import events
from longhaul_contracts.commands import Attachment
from tests.archive.places import CONTROL, erased
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, logged, shell

HOUR = 3600


async def an_hour_later(place, store=None):
    for path in place.store.glob("*/*/*"):
        os.utime(path, (0, path.stat().st_mtime - HOUR - 1))
    place.sql("UPDATE longhaul.migrations SET applied_at = now() - interval '1 day'")
    place.sql("DELETE FROM longhaul.collections")
    async with connection.connect(place.settings(), "collector") as bus:
        await garbage_collector.collect(bus, store or Store(str(place.store)), "default", HOUR)


def nobody(place, session_id="nobody"):
    return Session(place.client.queries, session_id)


async def test_the_supervisor_sockets_copy_of_a_long_receipt_stays(here):
    session = await here.client.open("s", agent="scripted")
    await (await session.prompt("x" * 120_000)).result()
    await here.rest()
    [receipt] = [each async for each in session.history() if overflow.oversized(each)]
    copy = await session.payloads.put(io.BytesIO(overflow.oversized(receipt)))
    await an_hour_later(here)
    assert copy.sha256 in here.payloads("s")


async def test_only_unreferenced_payloads_go_and_a_late_reference_saves_one(here):
    session = await here.client.open("s", agent="scripted", policy=ALLOW)
    files = {"attachments": [File("a", b"attached")], "context_files": [File("c", b"context")]}
    await (await session.prompt("hello", **files)).result()
    await shell(session, "echo walrus > f; head -c 150000 /dev/zero | tr '\\0' x")
    await here.rest()
    named = here.payloads("s")
    stray, late = [await session.payloads.put(io.BytesIO(each)) for each in (b"stray", b"late")]
    orphan = await nobody(here).payloads.put(io.BytesIO(b"orphan"))

    await an_hour_later(here)
    assert here.payloads("s") == named
    assert here.payloads("x=*") == {stray.sha256, late.sha256, orphan.sha256}
    await here.worker()
    described = {"filename": "late", "media_type": "text/plain", "byte_size": 4}
    attached = Attachment(attachment_id="longhaul:0", ordinal=0, sha256=late.sha256, **described)
    result = await (await session.prompt("hello", attachments=[attached])).result()
    assert result.status == "completed"

    await an_hour_later(here)
    assert here.payloads("s") >= {*named, late.sha256}
    assert not here.payloads() & {stray.sha256, orphan.sha256}
    assert not here.payloads("x=*")
    assert await here.verified()


async def test_an_upload_that_is_repeated_just_as_it_is_collected_survives(bare):
    await bare.installation.start(*CONTROL)
    session = await bare.client.open("s", agent="scripted")
    stored = await session.payloads.put(io.BytesIO(b"again"))

    class Overtaken(Store):
        async def remove(self, place, sha256):
            await session.prompt("hello", attachments=[File("a", b"again")])
            await super().remove(place, sha256)

    await an_hour_later(bare, Overtaken(str(bare.store)))
    assert not bare.payloads("s")
    await session.payloads.get(stored, file := io.BytesIO())
    assert file.getvalue() == b"again"
    await an_hour_later(bare)
    assert bare.payloads("s") == {stored.sha256}


@pytest.mark.slow
async def test_what_a_fork_has_inherited_and_a_damaged_sessions_payloads_stay(here):
    root = await here.client.open("root", agent="scripted", policy=ALLOW)
    await shell(root, "echo walrus > f; head -c 150000 /dev/zero | tr '\\0' x")
    await here.client.fork("root", into="fork")
    await erased(root)
    hurt = await here.client.open("hurt", agent="scripted", policy=ALLOW)
    await shell(hurt, "echo walrus > f")
    await hurt.payloads.put(io.BytesIO(b"what a lost manifest may have named"))
    await here.rest()
    for each in await logged(hurt, events.CheckpointSaved):
        if each.manifest:
            (here.store / "default/hurt" / each.manifest.sha256).unlink(missing_ok=True)
    before = here.payloads("fork"), here.payloads("hurt")
    await an_hour_later(here)
    assert all(before)
    assert (here.payloads("fork"), here.payloads("hurt")) == before


@pytest.mark.slow
async def test_the_service_collects_by_itself_but_nothing_older_than_the_database(bare):
    earlier = bare.store / "default/earlier" / ("a" * 64)
    earlier.parent.mkdir(parents=True)
    earlier.write_text("another database's")
    # The database is as old as its template, which dates from the start of the test run.
    os.utime(earlier, (0, time.time() - 1000 * HOUR))
    await bare.installation.start(*CONTROL, retention={"unreferenced_hours": 0.4 / HOUR})
    await eventually(lambda: "collections" in bare.tables())
    await nobody(bare).payloads.put(io.BytesIO(b"orphan"))
    await eventually(lambda: bare.payloads("x=nobody"))
    await eventually(lambda: bare.payloads() == {earlier.name})
