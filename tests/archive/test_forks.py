"""Forks outlive the sessions that they descend from."""

import json

import pytest

from longhaul import Refusal
from longhaul.log import migrations
from longhaul_contracts import events
from tests.archive.places import erased
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, logged, shell
from tests.runtime.test_handoff import said, the_note

LONG = "head -c 150000 /dev/zero | tr '\\0' x; echo narwhal | rev"


async def test_forks_that_never_ran_outlive_their_ancestors(here):
    root = await here.client.open('a "root"\0é', agent="scripted", policy=ALLOW)
    await shell(root, "echo walrus > f")
    child = await here.client.fork(root.id, into="child")
    grandchild = await here.client.fork("child", into="grandchild")
    await erased(root)
    assert {each.parent.name for each in here.store.glob("*/*/*")} == {
        "child",
        "grandchild",
        "p=packs",
    }
    later = await here.client.fork("child", into="later")
    await here.worker()
    assert await shell(later, "cat f") == "walrus"
    await erased(child)
    assert await shell(grandchild, "cat f") == "walrus"
    assert await here.verified()
    [bound] = await logged(later, events.SessionBound)
    (here.store / "default" / later.id / bound.origin.manifest.sha256).write_text("rot")
    assert not await here.verified()


@pytest.mark.slow
async def test_a_handoff_is_told_of_a_deleted_ancestor_and_not_of_its_namesake(here, model):
    await here.worker()
    root = await here.client.open("root", agent="scripted", policy=ALLOW)
    await shell(root, LONG)
    assert [each async for each in root.history() if each.overflow]
    before = await here.client.fork("root", agent="claude")
    child = await here.client.fork("root", into="child")
    await shell(child, "echo from-the-child")
    await here.rest()
    await erased(root)
    await here.free_ids()
    await here.worker()
    await shell(await here.client.open("root", agent="scripted", policy=ALLOW), "echo namesake")
    middle = await here.client.fork("child")
    after = await here.client.fork(middle.id, agent="claude")
    for fork in (before, after):
        assert await said(fork, "hello") == "hello"
        assert "/dev/zero" in the_note(model)
        assert "namesake" not in json.dumps(model.requests[-1])
        # Only the payload has the whole output.
        assert (
            int(await shell(fork, "wc -c < .longhaul/files/account/conversation.jsonl")) > 150_000
        )
    assert "from-the-child" in the_note(model)
    assert await here.verified()


@pytest.mark.slow
async def test_an_erasure_waits_for_a_fork_that_is_being_made(here):
    root = await here.client.open("root", agent="scripted", policy=ALLOW)
    await shell(root, "echo walrus > f")
    await here.client.fork("root", into="child")
    with pytest.raises(Refusal, match="last event"):
        await here.client.fork("root", at=1000)
    assert "forkings" not in here.tables()
    here.sql(
        "INSERT INTO longhaul.forkings SELECT tenant, 'next', id, now() + interval '1 hour' "
        "FROM longhaul.sessions WHERE token = 'child'"
    )
    await root.delete()

    async def waits():
        return (await root.deletion()).note == "A fork of it is being made."

    await eventually(waits)
    assert here.payloads("root")
    with pytest.raises(Refusal, match="no such session"):
        await here.client.open(agent="scripted", fork_from={"sessionId": "root", "seq": 1})
    fork = await here.client.fork("child", into="next")
    await erased(root)
    assert await shell(fork, "cat f") == "walrus"


@pytest.mark.slow
async def test_the_migration_finds_the_forks_of_earlier_releases(here):
    root = await here.client.open("root", agent="scripted", labels={"a": '"forkFrom":'})
    fork = await here.client.fork(root.id)
    assert await logged(fork, events.SessionBound)
    noted = here.tables()["forks"]
    script = (migrations.SQL / "migrations/0010_deletions_and_forks.sql").read_text()
    [backfill] = [each for each in script.split(";\n") if "SELECT count(longhaul.note_fork" in each]
    here.sql("DELETE FROM longhaul.forks")
    here.sql(backfill)
    assert here.tables()["forks"] == noted
    assert len(noted) == 1
