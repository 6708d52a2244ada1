"""No permission covers a reply subject or a deliver subject. What is sent there is not obeyed."""

import asyncio
import contextlib
import json
import uuid

import pytest

from longhaul.bus import connection, streams
from longhaul.settings import Settings
from longhaul_contracts import work
from tests.installation import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def push(user, target, channel="EVENT"):
    stream, name = f"LONGHAUL_{user.name}_{channel}", uuid.uuid4().hex
    await user.jetstream.add_consumer(stream, name=name, deliver_subject=target, max_ack_pending=1)


async def pull(user, target, channel="EVENT"):
    stream, name = f"LONGHAUL_{user.name}_{channel}", uuid.uuid4().hex
    await user.jetstream.add_consumer(stream, name=name)
    await user.nats.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}", b"1", reply=target)


async def receipt(user, target):
    """JetStream's answer to a publish."""
    await user.nats.publish(f"longhaul.{user.name}.cmd.x", b"{}", reply=target)


async def log(user):
    return [each.frame async for each in user.session.history()]


def dropped(caplog, subject):
    return [each for each in caplog.messages if each.startswith("Dropped") and subject in each]


@pytest.mark.parametrize("route", [push, pull])
@pytest.mark.parametrize("how", ["subscribe", "listening"])
async def test_a_handler_gets_only_messages_of_its_own_subject(world, caplog, route, how):
    subject, handled = f"longhaul._worker.inbox.{uuid.uuid4().hex}", []

    async def handle(message):
        handled.append(message.subject)

    async def send_both():
        await bus.round_trip()
        await route(world.ada, subject)
        await eventually(lambda: handled or dropped(caplog, subject))
        await world.operator.nats.publish(subject)
        await eventually(lambda: subject in handled)

    async with connection.connect(Settings(nats_url=world.operator.url), "test") as bus:
        if how == "subscribe":
            await bus.subscribe(subject, handle)
            await send_both()
        else:
            async with bus.listening(subject, handle):
                await send_both()
    assert handled == [subject]


@pytest.mark.parametrize(
    ("route", "target"),
    [
        (pull, connection.COMMAND_DELIVERY),
        (pull, connection.REPLY_DELIVERY),
        (receipt, connection.COMMAND_DELIVERY),
        (receipt, connection.REPLY_DELIVERY),
        (pull, streams.RPC_NEWS),
        (pull, work.REPORT),
        (pull, work.CLAIM),
    ],
)
async def test_the_services_drop_what_a_tenant_steers_to_them(world, caplog, route, target):
    await route(world.ada, target)
    await eventually(lambda: dropped(caplog, target))


@pytest.mark.parametrize(
    ("channel", "delivery"),
    [("cmd", connection.COMMAND_DELIVERY), ("reply", connection.REPLY_DELIVERY)],
)
async def test_a_stray_in_anothers_stream_is_dropped_and_leaves_it(
    world, caplog, channel, delivery
):
    before = await log(world.bob)
    await pull(world.ada, f"longhaul.bob.{channel}.of-bob")
    await eventually(lambda: dropped(caplog, delivery))

    async def empty():
        info = await world.operator.jetstream.stream_info(f"LONGHAUL_bob_{channel.upper()}")
        return not info.state.messages

    await eventually(empty)
    assert await log(world.bob) == before


@pytest.mark.parametrize("channel", ["cmd", "reply"])
async def test_what_arrives_under_anothers_subject_is_natss_text_and_is_rejected(world, channel):
    before = await log(world.bob)
    answers = await world.bob.nats.subscribe("longhaul.bob.ack.of-bob")
    await world.bob.nats.flush()
    await receipt(world.ada, f"longhaul.bob.{channel}.of-bob")
    assert json.loads((await answers.next_msg(30)).data)["kind"] == "frame.rejected"
    await answers.unsubscribe()
    assert await log(world.bob) == before


@pytest.mark.parametrize("route", [push, pull])
@pytest.mark.parametrize("channel", ["event", "ack", "live"])
async def test_a_stray_keeps_its_senders_subject_so_a_product_can_tell(world, route, channel):
    subject = f"longhaul.bob.{channel}.{uuid.uuid4().hex}"
    heard = await world.bob.nats.subscribe(subject)
    for _ in range(2):
        await world.bob.nats.flush()
    await route(world.ada, subject)
    assert (await heard.next_msg(30)).subject == "longhaul.ada.event.of-ada"
    await heard.unsubscribe()


async def test_a_product_does_not_serve_a_reverse_call_that_another_steers_to_it(world):
    method, callers = "x-shop.lookup", []
    script = json.dumps([{"rpc": method, "body": {}, "deadlineMs": 60000}])

    @world.bob.client.serves(method)
    async def lookup(body: dict) -> str:
        callers.append(body)
        return "served"

    async def stored(name):
        return (await world.operator.jetstream.stream_info(f"LONGHAUL_{name}_RPC")).state.messages

    adas = await world.ada.client.open("calls", agent="scripted", serves=[method])
    await adas.prompt(script)
    await eventually(lambda: stored("ada"))
    await pull(world.ada, f"longhaul.bob.rpc.calls.{method}", "RPC")
    await eventually(lambda: stored("bob"))

    bobs = await world.bob.client.open("calls", agent="scripted")
    assert "served" in (await (await bobs.prompt(script)).result()).text
    assert len(callers) == 1
    await adas.stop()


@pytest.mark.parametrize("channel", ["CMD", "EVENT"])
async def test_an_ack_aimed_at_the_jetstream_api_costs_another_tenant_no_history(world, channel):
    """nats-server 2.9 takes its own answer to the ack for a request, and deletes the stream."""
    before, jetstream = await log(world.bob), world.ada.jetstream
    own = await jetstream.pull_subscribe("", uuid.uuid4().hex, stream="LONGHAUL_ada_EVENT")
    first, second = await own.fetch(2, 10)
    await world.ada.nats.publish(first.reply, reply=f"$JS.API.STREAM.DELETE.LONGHAUL_bob_{channel}")
    await second.ack_sync(10)

    session = await world.bob.client.open(agent="scripted")
    turn = await session.prompt("Still here")
    assert "Still here" in (await asyncio.wait_for(turn.result(), 30)).text
    assert await log(world.bob) == before

    async def is_back():
        return f"LONGHAUL_bob_{channel}" in [
            each.config.name for each in await world.operator.jetstream.streams_info()
        ]

    await eventually(is_back)


async def test_a_reader_is_shown_no_event_that_another_tenant_steers_to_it(world):
    ada, bob = (each.client for each in (world.ada, world.bob))
    theirs, ours = [await each.open("read", agent="scripted") for each in (ada, bob)]
    await (await theirs.prompt("forged")).result()
    async with contextlib.aclosing(ours.follow()) as events:
        await anext(events)
        seen = await world.bob.nats.subscribe("longhaul.bob.event.read")
        await world.ada.jetstream.add_consumer(
            "LONGHAUL_ada_EVENT",
            filter_subject="longhaul.ada.event.read",
            deliver_subject="longhaul.bob.event.read",
        )
        while b"agent.turn.completed" not in (await seen.next_msg(30)).data:
            pass
        await ours.prompt("true")
        assert (await anext(events)).payload.body.prompt == "true"
