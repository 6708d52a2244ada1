"""Tenants' limits, and their shares of the workers."""

import asyncio
import contextlib
import json

import nats
import pytest

from longhaul import Client
from longhaul.journal.scheduler import TenantLoad, crowding
from longhaul.transport.request_reply import ask
from longhaul_contracts import events, work
from tests.installation import eventually
from tests.journal.test_workers import Worker
from tests.log.test_log import sql
from tests.product import command

TENANTS = ["a", "b", "c"]


@pytest.fixture
async def clients(installation, nats_url):
    installation.settings["tenants"] = TENANTS
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(Client(nats_url, tenant=each)) for each in TENANTS]


@pytest.fixture
async def claim(nats_url):
    """Asks for sessions as the worker of that name, and gives their tenants."""
    async with await nats.connect(nats_url, inbox_prefix=work.INBOX_PREFIX) as connection:

        async def claim(name, slots):
            await Worker(connection, name).renew(first=True)
            claimed = await ask(
                connection, work.CLAIM, work.Claim(lease=name, slots=slots), work.Claimed
            )
            return "".join(each.session.tenant for each in claimed.held)

        yield claim


async def backlog(client, sessions, prompt="hello"):
    async def one(number):
        session = await client.open(f"s{number}", agent="scripted", policy={"allow": ["shell"]})
        return await session.prompt(prompt)

    return await asyncio.gather(*map(one, range(sessions)))


async def test_a_free_slot_goes_to_the_tenant_with_the_fewest(installation, clients, claim):
    await installation.start("binder", "journal", lease_seconds=60)
    await backlog(clients[0], 20)
    assert await claim("w1", 3) == "aaa"
    await backlog(clients[1], 5)
    await backlog(clients[2], 1)
    assert await claim("w2", 4) == "bcbb"
    assert sorted(await claim("w3", 6)) == list("aaaabb")


async def test_tenants_with_equal_shares_take_turns(installation, clients, claim, postgres_url):
    await installation.start("binder", "journal", lease_seconds=60)
    for client in clients:
        await backlog(client, 3)
    served = ""
    for number in range(6):
        served += await claim(f"w{number}", 1)
        sql(postgres_url, "UPDATE longhaul.leases SET excused = true")
        sql(postgres_url, "UPDATE longhaul.sessions SET lease = NULL")
    assert served == "abcabc"


async def test_a_limit_holds_when_workers_race_through_two_journals(installation, clients, claim):
    limits = {"concurrency": 3, "tenant_concurrency": {"b": 5, "c": 0}, "lease_seconds": 60}
    for _ in range(2):
        await installation.start("binder", "journal", **limits)
    for client in clients:
        await backlog(client, 12)
    claimed = await asyncio.gather(*(claim(f"w{n}", 1 + n % 4) for n in range(24)))
    claimed.append(await claim("last", 50))
    assert sorted("".join(claimed)) == list("aaabbbbb")


async def test_a_session_that_is_being_attached_counts_against_the_limit(
    installation, clients, claim, postgres_url
):
    await installation.start("binder", "journal", concurrency=2, lease_seconds=60)
    for number in range(4):
        await (await clients[0].open(f"s{number}", agent="scripted")).prompt("hello")
    assert len(sql(postgres_url, "SELECT longhaul.seat('a', '{s2,s3}', 2)")) == 2
    assert await claim("w1", 4) == ""
    sql(postgres_url, "UPDATE longhaul.seats SET expires_at = now() - interval '1 s'")
    assert await claim("w1", 4) == "aa"


async def test_idle_sessions_sleep_early_so_that_a_limited_tenants_backlog_moves(
    installation, clients
):
    await installation.start(concurrency=2, idle_seconds=3600)
    turns = await backlog(clients[0], 6)
    assert [(await each.result()).status for each in turns] == ["completed"] * 6
    steps = {events.RuntimeAttached: 1, events.RuntimeDetached: -1}
    changes = [
        (event.occurred_at, steps[type(event.payload)])
        for number in range(6)
        async for event in (await clients[0].attach(f"s{number}")).history()
        if type(event.payload) in steps
    ]
    changes.sort()
    assert max(sum(step for _, step in changes[: n + 1]) for n in range(len(changes))) == 2


async def test_a_session_with_a_long_queue_gives_way_between_two_turns(installation, clients):
    await installation.start(slots=1)
    busy = await clients[0].open("busy", agent="scripted")
    prompt = json.dumps([{"sleep": 0.25}, {"say": "done"}])
    turns = [await busy.prompt(prompt) for _ in range(200)]
    await turns[0].result()
    [other] = await backlog(clients[1], 1)
    assert (await other.result()).status == "completed"

    async def outcomes():
        log = [each.payload async for each in busy.history()]
        return [(each.status, each.text) for each in log if isinstance(each, events.TurnCompleted)]

    async def has_gone_on():
        return len(await outcomes()) > len(before)

    before = await outcomes()
    await eventually(has_gone_on)
    assert len(before) < 200
    assert set(await outcomes()) == {("completed", "done")}
    await busy.stop()


async def test_a_flood_of_commands_does_not_hold_up_another_tenants(
    installation, clients, nats_url, postgres_url
):
    await (await installation.start("binder", "journal")).stop()
    async with await nats.connect(nats_url) as connection:
        for number in range(5000):
            await connection.publish("longhaul.a.cmd.s", json.dumps(command(f"c{number}")).encode())
        jetstream = connection.jetstream()
        await jetstream.publish("longhaul.b.cmd.s", json.dumps(command("only")).encode())
        acks = await connection.subscribe("longhaul.*.ack.s")
        await connection.flush()
        await installation.start("binder")
        ahead = 0
        while (await acks.next_msg(60)).subject != "longhaul.b.ack.s":
            ahead += 1
    assert ahead < 2500


def standing(tenant, in_pool, on_worker=0, starved=False, limit=None):
    return TenantLoad(tenant, in_pool, in_pool, on_worker, int(starved), starved, limit)


@pytest.mark.parametrize(
    ("waiting", "largest", "gives_way"),
    [
        (standing("b", 0, starved=True), 1, True),
        (standing("b", 2, starved=True), 4, True),
        (standing("b", 3, starved=True), 4, False),
        (standing("b", 0), 4, False),
        (standing("b", 1, starved=True, limit=1), 4, False),
    ],
)
def test_a_tenant_gives_way_only_if_that_is_fairer(waiting, largest, gives_way):
    own = standing("a", largest, on_worker=1, starved=True)
    assert crowding([own, waiting]) == ("a" if gives_way else None)
