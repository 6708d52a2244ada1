"""Which worker a session wakes on. The test plays the workers."""

import asyncio

import nats
import pytest

from longhaul import Refusal
from longhaul.transport.request_reply import ask
from longhaul_contracts import events, work
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure
from longhaul_contracts.subjects import SessionKey
from tests.journal.test_workers import SESSION, Worker
from tests.log.test_log import sql
from tests.product import command

SAVED = events.CheckpointSaved()
MISSING = [events.MissingFile(path="big", reason="The quota is spent.")]
FAILED_SAVES = [
    events.CheckpointSkipped(reason='The disk is full, and "seq": is only text.'),
    events.CheckpointSaved(conversation_only=True, missing=MISSING),
]


@pytest.fixture
async def start(installation, product, longhaul_servers):
    await installation.start("binder", "journal", lease_seconds=600)
    await product.bind()
    await product.send(command("p1"))
    url = longhaul_servers.worker_nats_url
    async with await nats.connect(url, inbox_prefix=work.INBOX_PREFIX) as connection:

        async def start(name, disk):
            await (worker := Worker(connection, name)).renew(first=True, disk=disk)
            return worker

        yield start


@pytest.fixture
def age(postgres_url):
    def age(*what, by="1 day"):
        for table, column in (each.split(".") for each in what):
            ended = "WHERE excused" if column == "expires_at" else ""
            change = f"{column} = {column} - interval '{by}'"
            sql(postgres_url, f"UPDATE longhaul.{table} SET {change} {ended}")

    return age


@pytest.fixture
def gets(age):
    async def gets(worker):
        """Whether it is given the session, when that has only just woken."""
        age("sessions.wants_worker_since", by="-1 minute")
        try:
            return SESSION in [each.session for each in await worker.claim()]
        finally:
            age("sessions.wants_worker_since", by="1 minute")

    return gets


async def leave(worker, *reports):
    """With the turn open, so that the session wants another worker at once."""
    generation = (await worker.report(None, 0)).generation
    with pytest.raises(Refusal, match="fenced"):
        await worker.report(generation, 1, *reports, work.Released(reason="drain"))


async def fill(worker, product, name):
    await product.bind(name)
    await product.send(command("p1"), name)
    assert [each.session.token for each in await worker.claim()] == [name]


async def test_a_session_is_left_to_the_disk_with_its_files_only_while_that_can_take_it(
    start, gets, age, product
):
    a, b = await start("a", "A"), await start("b", "B")
    assert await gets(a)
    await leave(a, SAVED)
    assert not await gets(b)
    await a.renew(last=True)
    a = await start("a-restarted", "A")
    assert (await gets(b), await gets(a)) == (False, True)

    await leave(a, events.CheckpointSaved(missing=MISSING))
    age("sessions.wants_worker_since")  # It hangs.
    assert await gets(b)

    await leave(b, SAVED)
    await b.renew(disk="B", draining=True)
    assert await gets(a)

    await leave(a, SAVED)
    await a.renew(last=True)
    c = await start("c", "C")
    assert await gets(c)

    await fill(c, product, "busy")
    await leave(c, SAVED)
    assert await gets(await start("d", "D"))


async def test_a_session_never_goes_back_to_a_worker_of_the_release_before(start, gets, age):
    old, other_old, new = await start("a", None), await start("b", None), await start("c", "C")
    assert await gets(old)
    await leave(old, SAVED)
    assert await gets(other_old)
    await leave(other_old, SAVED)
    assert await gets(new)
    await leave(new, SAVED)
    await new.renew(last=True)
    age("sessions.wants_worker_since", "leases.taken_at", "leases.expires_at")
    assert not await gets(old)
    assert await gets(await start("d", "D"))


async def test_a_disk_on_which_the_files_cannot_be_prepared_is_not_preferred(start, gets, product):
    a, b = await start("a", "A"), await start("b", "B")
    await product.send(command("p2"))
    assert await gets(a)
    failure = Failure(code=Code.WORKSPACE_FAILED, message="The disk is full.", retryable=True)
    await leave(a, work.TurnEnded.without_agent("t1", failure))
    assert await gets(b)


@pytest.mark.parametrize("failed", FAILED_SAVES, ids=["skipped", "conversation only"])
async def test_a_session_waits_for_its_only_copy_until_the_disk_has_long_been_gone(
    start, gets, age, product, failed
):
    a, b = await start("a", "A"), await start("b", "B")
    assert await gets(a)
    await fill(a, product, "busy")
    await leave(a, SAVED, failed)
    age("sessions.wants_worker_since", "leases.taken_at")
    await fill(b, product, "behind-it")  # It holds up no other session.
    assert not await gets(b)
    await a.renew(last=True)
    await product.logged("supervisor.runtime.detached", session="busy")
    assert "s" not in [each.session.token for each in await b.claim()]
    age("leases.expires_at")
    assert not await gets(await start("just-started", "C"))
    assert await gets(b)

    await leave(b, events.FilesLost(files=MISSING))
    await b.renew(last=True)
    assert await gets(await start("d", "D"))


async def test_a_worker_hears_what_has_become_of_the_sessions_whose_files_it_keeps(
    start, gets, age, product
):
    async def fates(worker):
        claim = work.Claim(lease=worker.name, slots=0, kept=[SESSION, never])
        return (await ask(worker.nats, work.CLAIM, claim, work.Claimed)).fates

    a, b, never = await start("a", "A"), await start("b", "B"), SessionKey("default", "never")
    assert await gets(a)
    await leave(a, SAVED)
    age("sessions.wants_worker_since")
    assert await gets(b)
    assert await asyncio.gather(fates(a), fates(b)) == [{"deleted": [never]}] * 2
    await leave(b, SAVED)
    await product.send(command("stop", {"type": "session.stop"}))
    assert await fates(a) == {"deleted": [never], "superseded": [SESSION]}
    assert await fates(b) == {"deleted": [never], "stopped": [SESSION]}
