"""A rolling restart: each service is a process of its own, and gets SIGTERM in turn, under load."""

import asyncio
import itertools
from collections import Counter

import pytest

from longhaul import Client
from tests.chaos import checker, evidence
from tests.chaos.cluster import run_cluster
from tests.chaos.faults import STOP_SECONDS
from tests.chaos.load import under_load
from tests.chaos.proxy import HOST, free_port

SERVICES = ("binder", "journal", "rpc", "payloads", "workflows", "gateway", "runtime")
# The defaults, where a chaos run has shorter ones.
SETTINGS = {"lease_seconds": 6, "idle_seconds": 60, "drain_seconds": 120}


def add_replica(cluster, service, name, gateways):
    settings = {"nats_url": cluster.nats_url}
    if service == "runtime":
        work_dir = cluster.folder / "work" / name
        settings = {"nats_url": cluster.worker_nats_url, "worker_name": name, "work_dir": work_dir}
    elif service == "payloads":
        settings["payload_store"] = cluster.folder / "payloads"
        settings["payloads_listen"] = f"{HOST}:{free_port()}"
    elif service == "gateway":
        gateways.append(settings.setdefault("gateway__listen", f"{HOST}:{free_port()}"))
    else:
        settings["postgres_url"] = cluster.postgres_url
    cluster.add(name, [service], **settings)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("replicas", [1, 2])
async def test_restarting_every_service_in_turn_under_load_fails_no_turn(folder, replicas):
    async with run_cluster(folder, [], [], **SETTINGS) as cluster:
        gateways, history = [], checker.History()
        for service, number in itertools.product(SERVICES, range(replicas)):
            add_replica(cluster, service, f"{service}-{number}", gateways)
        await cluster.start(*cluster.processes)
        async with (
            Client(cluster.nats_url) as client,
            under_load(client, gateways, cluster.effects) as load,
        ):
            for name, process in cluster.processes.items():
                async with asyncio.timeout(STOP_SECONDS - 1):  # Before it would be killed.
                    await process.stop()
                await cluster.start(name)
                await load.moves_on()
        # First, since on a busy machine the sessions would fall asleep during `verify`.
        await evidence.read_postgres(cluster.postgres_url, history)
        assert await cluster.verify() is None
        assert not +cluster.crashes
        evidence.read_effects(cluster.effects, history)

    events, turns = load.check(history), load.turns.total()
    assert len(checker.of(events, "supervisor.checkpoint.saved")) >= 2 * turns
    ran = Counter((mark, phase) for mark, phase, _ in history.effects)
    assert list(ran.values()) == [1] * (4 * turns)
