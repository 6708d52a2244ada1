"""Streams on a cluster of three NATS servers."""

import asyncio
import contextlib

import pytest

from longhaul import Client, nats_tls
from longhaul.bus import streams
from longhaul.bus.connection import BUS_ERRORS, connect
from longhaul.settings import BadSettings, Settings
from tests.chaos.nats_cluster import run_nats
from tests.installation import eventually

COMMANDS, EVENTS = "LONGHAUL_default_CMD", "LONGHAUL_default_EVENT"


@pytest.fixture
async def cluster(folder, authority, installation):
    async with run_nats(folder, authority.issue("nats")) as cluster:
        certificate = authority.issue("client")
        installation.settings |= {"nats_url": cluster.url, **certificate.nats_settings}
        cluster.tls = nats_tls.context(*certificate)
        yield cluster
        await installation.stop()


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
