"""The test plays the worker, so that it can do what a sound one would not."""

import asyncio
import io

import nats
import psycopg
import pytest

from longhaul import Refusal
from longhaul.transport.payloads import LeasedPayloads
from longhaul.transport.request_reply import ask, request
from longhaul_contracts import events, limits, work
from longhaul_contracts.model import Stored
from longhaul_contracts.subjects import SessionKey
from tests.log.test_log import sql
from tests.product import command, payloads

SESSION = SessionKey("default", "s")


class Worker:
    def __init__(self, connection, name):
        self.nats, self.name = connection, name

    async def renew(self, first=False, last=False, pool="default", **more):
        own = {"lease": self.name, "worker": self.name, "host": "h", "slots": 1}
        renew = work.Renew(first=first, last=last, pool=pool, **own, **more)
        return await ask(self.nats, work.RENEW, renew, work.Renewed)

    async def claim(self):
        return (
            await ask(self.nats, work.CLAIM, work.Claim(lease=self.name, slots=1), work.Claimed)
        ).held

    async def report(self, generation, number, *reports):
        batch = work.Batch(session=SESSION, lease=self.name, generation=generation, number=number)
        data = b"\n".join([batch.encode(), *map(work.encode_report, reports)])
        return work.Orders.model_validate_json((await request(self.nats, work.REPORT, data)).data)


def said(text, turn="t1"):
    return events.MessageCompleted(turn_id=turn, message_id=text, text=text)


async def texts(product):
    return [each["text"] for each in payloads(await product.log(), "agent.message.completed")]


@pytest.fixture
async def workers(installation, product, longhaul_servers):
    await installation.start("binder", "journal", lease_seconds=600)  # These workers never renew.
    await product.bind()
    await product.send(command("p1"))
    url = longhaul_servers.worker_nats_url
    async with await nats.connect(url, inbox_prefix=work.INBOX_PREFIX) as connection:
        yield Worker(connection, "w1"), Worker(connection, "w2")


async def test_a_session_goes_to_one_worker_of_its_pool(workers):
    first, second = workers
    assert await first.claim() == []  # It has no lease yet.
    await second.renew(first=True, pool="other")
    assert await second.claim() == []
    await first.renew(first=True)
    assert [each.session for each in await first.claim()] == [SESSION]
    assert await first.claim() == []
    assert [each.session for each in (await first.renew()).held] == [SESSION]


async def test_a_batch_sent_again_is_recorded_once(workers, product):
    worker, _ = workers
    await worker.renew(first=True)
    await worker.claim()
    for number, text in [(1, "a"), (1, "a"), (2, "b"), (1, "a")]:
        orders = await worker.report(1, number, said(text))
    assert (orders.batch, await texts(product)) == (2, ["a", "b"])


async def test_a_lease_that_is_not_renewed_expires_and_its_worker_is_fenced(
    installation, workers, product
):
    worker, _ = workers
    await worker.renew(first=True)
    await worker.claim()
    await installation.stop()
    await installation.start("journal", lease_seconds=1)
    await worker.renew()
    # Whether the loss is also `excused` depends on how long the journal had been running smoothly.
    [detached] = await product.logged("supervisor.runtime.detached")
    assert (detached["worker"], detached["generation"], detached["reason"]) == ("w1", 1, "lost")
    for attempt in worker.renew(), worker.report(1, 1, said("late")):
        with pytest.raises(Refusal, match=r"longhaul\.fenced"):
            await attempt
    assert await texts(product) == []


async def test_the_log_refuses_an_older_generation_of_the_same_worker(workers, product):
    worker, _ = workers
    await worker.renew(first=True)
    await worker.claim()
    await product.send(command("p2"))
    with pytest.raises(Refusal, match=r"longhaul\.fenced"):
        await worker.report(1, 1, work.Released(reason="drain"))
    await worker.claim()
    turn = (await worker.report(None, 0)).turn.turn_id
    with pytest.raises(Refusal, match=r"longhaul\.fenced"):
        await worker.report(1, 1, said("old", turn))
    await worker.report(2, 1, said("new", turn))
    assert await texts(product) == ["new"]


async def test_a_command_for_a_session_that_is_not_loaded_again_is_still_taken_once(
    workers, product
):
    worker, _ = workers
    await worker.renew(first=True)
    await worker.claim()
    other_body = command("p2", {"type": "agent.interrupt"})
    acks = [await product.send(each) for each in (command("p2"), command("p2"), command("p1"))]
    assert [each["status"] for each in acks] == ["received"] * 3
    assert (await product.send(other_body))["errorCode"] == "longhaul.command-conflict"
    received = payloads(await product.log(), "supervisor.command.received")
    assert [each["commandId"] for each in received] == ["p1", "p2"]


async def test_a_commit_is_bounded_by_the_size_of_the_reports_that_were_uploaded(
    installation, product, postgres_url, longhaul_servers
):
    await installation.start("binder", "journal", "payloads", lease_seconds=60)
    url = longhaul_servers.worker_nats_url
    async with await nats.connect(url, inbox_prefix=work.INBOX_PREFIX) as connection:
        worker, store = Worker(connection, "w1"), LeasedPayloads(connection, "w1")
        await worker.renew(first=True)
        batches = []
        for name in "abcd":
            await product.bind(name)
            await product.send(command("p1"), name)
            [held] = await worker.claim()
            # Padded, so that it is big to download and yet its event needs no upload of its own.
            stored = await store.put(held.session, said(name).encode() + b" " * 3 * limits.MIB)
            report = work.Uploaded(report_type=events.MessageCompleted.type, stored=stored)
            header = work.Batch(session=held.session, lease="w1", generation=1, number=1)
            batches.append(b"\n".join([header.encode(), work.encode_report(report)]))
        with psycopg.connect(postgres_url) as db:  # The reports queue up behind this lock.
            db.execute("LOCK longhaul.events IN SHARE MODE")
            sent = [request(connection, work.REPORT, each, timeout=60) for each in batches]
            answers = asyncio.gather(*sent)
            await asyncio.wait([answers], timeout=1)
        await answers
    messages = "longhaul.events WHERE longhaul.type_of(frame) = 'agent.message.completed'"
    assert sql(postgres_url, f"SELECT count(DISTINCT xmin::text) FROM {messages}") == [(4,)]


async def test_a_batch_whose_uploads_are_too_big_together_is_refused_unread(workers):
    worker, _ = workers
    stored = Stored.of(io.BytesIO()).model_copy(update={"byte_size": work.REPORT_BYTES})
    report = work.Uploaded(report_type=events.MessageCompleted.type, stored=stored)
    with pytest.raises(Refusal, match="frame-too-large"):
        await worker.report(1, 1, report, report)
