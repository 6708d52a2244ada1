"""The test plays the worker, so that it can do what a sound one would not."""

import nats
import pytest

from longhaul import Refusal
from longhaul.client.asking import ask, request
from longhaul_contracts import events, work
from longhaul_contracts.subjects import SessionKey
from tests.product import command, payloads

SESSION = SessionKey("default", "s")


class Worker:
    def __init__(self, connection, name):
        self.nats, self.name = connection, name

    async def renew(self, first=False, last=False, pool="default"):
        renew = work.Renew(
            lease=self.name, first=first, last=last, worker=self.name, host="h", pool=pool, slots=1
        )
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
    await installation.start("binder", "journal", lease_seconds=2)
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


async def test_a_lease_that_is_not_renewed_expires_and_its_worker_is_fenced(workers, product):
    worker, _ = workers
    await worker.renew(first=True)
    await worker.claim()
    assert await product.logged("supervisor.runtime.detached") == [
        {"worker": "w1", "generation": 1, "reason": "lost"}
    ]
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
