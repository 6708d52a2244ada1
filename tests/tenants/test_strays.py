"""No permission covers a reply subject or a deliver subject. Neither leaves a tenant's account."""

import asyncio
import json
import uuid

import pytest
from nats.js.errors import APIError

from longhaul import Client
from longhaul.bus import connection, streams
from longhaul.stack.nats_accounts import CONSUMERS_PER_STREAM
from longhaul_contracts import subjects, work
from tests.installation import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def push(user, target):
    stream, name = f"LONGHAUL_{user.name}_EVENT", uuid.uuid4().hex
    await user.jetstream.add_consumer(stream, name=name, deliver_subject=target, max_ack_pending=1)


async def pull(user, target):
    stream, name = f"LONGHAUL_{user.name}_EVENT", uuid.uuid4().hex
    await user.jetstream.add_consumer(stream, name=name)
    await user.nats.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}", b"1", reply=target)


async def receipt(user, target):
    """JetStream's answer to a publish."""
    await user.nats.publish(f"longhaul.{user.name}.cmd.x", b"{}", reply=target)


async def answer(user, target):
    """The journal's."""
    await user.nats.publish(f"longhaul.{user.name}.query.sessions", b"{}", reply=target)


async def streams_of(world, tenant):
    names = (subjects.stream_name(tenant, channel) for channel in subjects.STREAMED)
    found = [await world.operator.jetstream.stream_info(each) for each in names]
    return [(e.state.messages, e.state.last_seq, e.state.consumer_count) for e in found]


@pytest.mark.parametrize("route", [push, pull, receipt, answer])
async def test_what_a_tenant_steers_reaches_no_other_tenant_and_no_service(world, route):
    bobs = [*(f"longhaul.bob.{e}.x" for e in ("event", "ack", "live", "rpc")), "_INBOX_bob.x"]
    ours = [connection.COMMAND_DELIVERY, streams.RPC_NEWS, work.REPORT, work.inbox_subject("x")]
    ours += ["longhaul.bob.cmd.of-bob", "longhaul.bob.reply.of-bob"]
    heard = [await world.bob.nats.subscribe(each) for each in bobs]
    heard += [await world.operator.nats.subscribe(each) for each in (*bobs, *ours[1:])]
    own = await world.ada.nats.subscribe(f"_INBOX_ada.{uuid.uuid4().hex}")
    before = await streams_of(world, "bob")
    for target in (*bobs, *ours, own.subject):
        await route(world.ada, target)
    assert (await own.next_msg(30)).data
    assert await streams_of(world, "bob") == before
    await world.bob.nats.flush()
    assert [each.subject for each in heard if each.pending_msgs] == []
    for each in heard:
        await each.unsubscribe()


@pytest.mark.parametrize("channel", ["CMD", "EVENT"])
@pytest.mark.parametrize(
    "verb", ["STREAM.DELETE.{}", "STREAM.PURGE.{}", "CONSUMER.DELETE.{}.binder"]
)
async def test_an_ack_aimed_at_the_jetstream_api_harms_no_other_tenant(world, channel, verb):
    """Within one account, nats-server 2.9 takes its own answer to the ack for a request."""
    before, jetstream = await streams_of(world, "bob"), world.ada.jetstream
    own = await jetstream.pull_subscribe("", uuid.uuid4().hex, stream="LONGHAUL_ada_EVENT")
    first, second, third = await own.fetch(3, 10)
    for message, prefix in (first, "$JS.API"), (second, "_JS.bob"):
        target = f"{prefix}.{verb.format(f'LONGHAUL_bob_{channel}')}"
        await world.ada.nats.publish(message.reply, reply=target)
    await third.ack_sync(10)
    assert await streams_of(world, "bob") == before


async def test_a_tenants_reverse_call_is_served_from_either_account(world):
    async with Client(world.operator.url, tenant="ada") as operators:
        for number, client in enumerate((world.ada.client, operators)):
            method = f"x-shop.lookup{number}"

            @client.serves(method)
            async def lookup(body: dict) -> str:
                return "served"

            session = await client.open(agent="scripted")
            turn = await session.prompt(json.dumps([{"rpc": method, "body": {}}]))
            assert "served" in (await asyncio.wait_for(turn.result(), 30)).text


async def test_a_tenants_deleted_session_is_erased_from_its_accounts_streams(world):
    session = await world.ada.client.open("doomed", agent="scripted")
    await (await session.prompt("hello")).result()

    async def is_erased():
        info = await world.ada.jetstream.stream_info(
            "LONGHAUL_ada_EVENT", "longhaul.ada.event.doomed"
        )
        return not info.state.subjects

    assert not await is_erased()
    await session.delete()
    await eventually(is_erased)


@pytest.mark.slow
async def test_a_tenant_has_a_quota_of_consumers(world):
    async def fill():
        for _ in range(CONSUMERS_PER_STREAM + 1):
            await world.ada.jetstream.add_consumer("LONGHAUL_ada_ACK", inactive_threshold=600)

    with pytest.raises(APIError, match="maximum consumers"):
        await fill()
    await world.bob.jetstream.add_consumer("LONGHAUL_bob_ACK")
