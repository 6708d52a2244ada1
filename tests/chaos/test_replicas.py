"""Streams on a cluster of three NATS servers."""

import asyncio
import contextlib
import signal
from functools import partial

import pytest

from longhaul import Client
from longhaul.bus import streams
from longhaul.bus.connection import BUS_ERRORS, COMMAND_DELIVERY, connect
from longhaul.settings import BadSettings, Settings
from longhaul.transport import nats_tls
from tests.chaos.nats_cluster import run_nats
from tests.installation import WAIT_SECONDS, eventually

COMMANDS, EVENTS = "LONGHAUL_default_CMD", "LONGHAUL_default_EVENT"


@pytest.fixture
async def cluster(folder, authority, installation):
    async with run_nats(folder, authority.issue("nats")) as cluster:
        certificate = authority.issue("client")
        installation.settings |= {"nats_url": cluster.url, **certificate.nats_settings}
        cluster.tls = nats_tls.context(*certificate)
        yield cluster
        await installation.stop()


def is_elsewhere(bus, port):
    return bus.nats.is_connected and bus.nats.connected_url.port != port


async def copies(jetstream):
    """How many servers are up to date, for each stream and for the binders' consumer."""
    with contextlib.suppress(*BUS_ERRORS):
        infos = await jetstream.streams_info()
        infos.append(await jetstream.consumer_info(COMMANDS, streams.BINDERS))
        return [1 + sum(bool(r.current) for r in each.cluster.replicas or ()) for each in infos]


@pytest.mark.slow
async def test_raising_stream_replicas_grows_the_streams_and_keeps_what_they_hold(
    cluster, installation
):
    await installation.start()
    async with Client(cluster.url, tls=cluster.tls, timeout=60) as client:
        jetstream = client.queries.connection.jetstream()
        session = await client.open(agent="scripted")
        await (await session.prompt("hello")).result()
        await installation.stop()
        before = await jetstream.stream_info(EVENTS)
        await jetstream.update_stream(before.config.evolve(max_age=3600))
        assert await copies(jetstream) == [1] * 6

        await installation.start(stream_replicas=3)

        async def grown():
            return await copies(jetstream) == [3] * 6

        await eventually(grown)
        await cluster.kill_leader(EVENTS)
        assert (await (await session.prompt("again")).result()).status == "completed"
        after = await jetstream.stream_info(EVENTS)
        assert (after.config.max_age, after.state.first_seq) == (3600, 1)
        assert after.state.messages > before.state.messages > 0

        async with connect(Settings(**installation.settings), "older settings") as bus:
            await streams.ensure(bus, ["default"])
        assert (await jetstream.stream_info(EVENTS)).config.num_replicas == 3


@pytest.mark.slow
async def test_a_first_start_waits_for_enough_servers_and_says_so(cluster, installation, caplog):
    await cluster.leader()
    starting = asyncio.create_task(installation.start("binder", stream_replicas=5))
    await eventually(lambda: "needs 5 servers up" in caplog.text or starting.done())
    assert starting.cancel()


async def test_a_server_by_itself_refuses_more_replicas_of_streams_that_it_has(installation):
    await (await installation.start("binder")).stop()
    with pytest.RaisesGroup(pytest.RaisesExc(BadSettings, match="stream_replicas")):
        await installation.start("binder", stream_replicas=3)


async def test_an_acked_frame_that_a_stream_has_kept_holds_back_no_deadline(nats_url, monkeypatch):
    monkeypatch.setattr(streams, "_ACK_WAIT_SECONDS", 0)
    async with connect(Settings(nats_url=nats_url), "test") as bus:
        jetstream, subject = bus.nats.jetstream(), "longhaul.default.cmd.s"
        # No work queue, so it keeps what is acked, as a replica may after an election.
        await jetstream.add_stream(name=COMMANDS, subjects=[subject])
        frames = await jetstream.subscribe(subject, durable=streams.BINDERS, manual_ack=True)
        for _ in range(2):
            await jetstream.publish(subject)
        await (await frames.next_msg(WAIT_SECONDS)).ack_sync()
        unhandled = (await frames.next_msg(WAIT_SECONDS)).metadata.timestamp

        async def caught_up():
            return (
                abs(await streams.handled_until(bus, "default") - unhandled).total_seconds() < 2e-6
            )

        await eventually(caught_up)
        assert (await jetstream.stream_info(COMMANDS)).state.first_seq == 2


@pytest.mark.slow
async def test_a_frame_is_erased_and_acked_even_if_its_stream_has_lost_its_leader(
    cluster, installation
):
    async with connect(Settings(**installation.settings, stream_replicas=3), "test") as bus:
        await cluster.leader()
        await streams.ensure(bus, ["default"])
        jetstream = bus.nats.jetstream()
        frames = await bus.nats.subscribe(COMMAND_DELIVERY, queue=streams.BINDERS)
        await jetstream.publish("longhaul.default.cmd.s", b"a secret")
        frame = await frames.next_msg(WAIT_SECONDS)
        await cluster.nodes[await cluster.leader(COMMANDS)].kill()
        await streams.erase(bus, frame)

        async def is_gone():
            consumer = await jetstream.consumer_info(COMMANDS, streams.BINDERS)
            stream = await jetstream.stream_info(COMMANDS)
            return not (consumer.num_ack_pending or stream.state.messages)

        await eventually(is_gone)


@pytest.mark.slow
async def test_a_connection_leaves_a_server_that_has_gone_silent(cluster, installation):
    async with connect(Settings(**installation.settings), "leases") as bus:
        for _ in range(2):
            port = bus.nats.connected_url.port
            node = cluster.nodes[cluster.name_at(port)]
            node.signal(signal.SIGSTOP)
            # Less than TLS's patience with a peer that does not say goodbye.
            await eventually(partial(is_elsewhere, bus, port), 25)
            node.signal(signal.SIGCONT)
