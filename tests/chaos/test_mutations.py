"""Each safeguard has a short schedule of faults that passes with it, and fails without it."""

import asyncio
import re
from functools import partial

import pytest

from tests.chaos import trial
from tests.chaos.cluster import run_cluster
from tests.chaos.workload import FILLS_A_BATCH, OVER_A_MESSAGE, printing, repository, shell
from tests.installation import WAIT_SECONDS
from tests.product import prompt

# Twice what a sweep takes to find an event. Where there is one, the wait is longer and ends sooner.
NO_SWEEP_SECONDS = 6
CONFIGURE = {"type": "agent.configure", "model": "another"}


async def until(events, event_type):
    async for event in events:
        if event["type"] == event_type:
            return


def waiting_for(gate):
    return f"for _ in $(seq 600); do [ -e {gate} ] && break; sleep 0.1; done"


async def control_dies_between_commit_and_publish(folder, mutation):
    async with (
        run_cluster(folder, ["control"], [], mutation) as cluster,
        trial.clients_of(cluster) as clients,
    ):
        async with asyncio.timeout(WAIT_SECONDS):
            await cluster.start("control")
            await clients.bind("s", "first", CONFIGURE)
            # Its ack and its event both name the command, and either follows the commit.
            hold = cluster.links["control>nats"].hold(b'"fateful"')
            sending = asyncio.create_task(clients.send("s", "fateful", CONFIGURE))
            await hold.caught
            await cluster.processes["control"].kill()
            await cluster.links["control>nats"].cut()
            await cluster.start("control")
            await sending
        rest_seconds = NO_SWEEP_SECONDS if mutation == "sweep" else trial.REST_SECONDS
        return await trial.judge(cluster, clients.history, rest_seconds)


async def report_arrives_after_a_takeover(folder, mutation):
    # A longer lease, so that only the schedule ends one.
    running = run_cluster(folder, ["control"], ["old", "new"], mutation, lease_seconds=4)
    async with running as cluster, trial.clients_of(cluster) as clients:
        gate = folder / "gate"
        script = [shell(cluster.effects, "one"), shell(cluster.effects, "two", waiting_for(gate))]
        events = clients.follow("s")
        async with asyncio.timeout(WAIT_SECONDS):
            await cluster.start("control", "old")
            hold = cluster.links["old>nats"].hold(b"agent.tool.completed")  # With its checkpoint.
            await clients.bind("s", "c0", prompt(script), policy={"allow": ["*"]})
            inbox = re.search(rb"longhaul\._worker\.report (\S+)", await hold.caught)[1]
            async with cluster.frozen("old"):
                replies = await clients.nats.subscribe(inbox.decode())
                await cluster.start("new")
                await until(events, "supervisor.runtime.detached")
                await until(events, "agent.tool.started")
                hold.released.set()
                await replies.next_msg(WAIT_SECONDS)
            gate.touch()
            if mutation:  # The new worker has lost count of its batches, so its turn may never end.
                return await trial.judge(cluster, clients.history, rest_seconds=0)
            await until(events, "agent.turn.completed")
        return await trial.judge(cluster, clients.history)


async def worker_dies_as_it_reports_a_large_output(folder, mutation, size_bytes=FILLS_A_BATCH):
    running = run_cluster(folder, ["control"], ["old", "new"], mutation, lease_seconds=4)
    async with running as cluster, trial.clients_of(cluster) as clients:
        gate = folder / "gate"
        large = shell(cluster.effects, "one", f"{waiting_for(gate)}; {printing(size_bytes)}")
        script = prompt([large, shell(cluster.effects, "two")])
        repositories = [repository(cluster.remote_url, "s")]
        events = clients.follow("s")
        async with asyncio.timeout(WAIT_SECONDS):
            await cluster.start("control", "old")
            await clients.bind(
                "s", "c0", script, policy={"allow": ["*"]}, repositories=repositories
            )
            await until(events, "agent.tool.started")
            hold = cluster.links["old>nats"].hold(b"supervisor.checkpoint.saved")
            gate.touch()
            await hold.caught
            await cluster.processes["old"].kill()
            await cluster.links["old>nats"].cut()
            await cluster.start("new")
            await until(events, "agent.turn.completed")
        return await trial.judge(cluster, clients.history)


@pytest.mark.parametrize(
    "schedule",
    [
        control_dies_between_commit_and_publish,
        report_arrives_after_a_takeover,
        worker_dies_as_it_reports_a_large_output,
        partial(worker_dies_as_it_reports_a_large_output, size_bytes=OVER_A_MESSAGE),
    ],
)
@pytest.mark.slow
async def test_the_schedule_passes_with_every_safeguard(folder, schedule):
    assert await schedule(folder, None) == []


@pytest.mark.slow
async def test_without_the_fence_a_replaced_worker_writes_to_the_log(folder):
    found = await report_arrives_after_a_takeover(folder, "fence")
    stale = "supervisor.checkpoint.saved, is from a worker that was not attached"
    assert any(each.check == "workers" and stale in each.detail for each in found), found


@pytest.mark.slow
async def test_without_deduplication_a_resent_command_takes_effect_again(folder):
    found = await control_dies_between_commit_and_publish(folder, "deduplication")
    assert any(each.detail.startswith("fateful was decided") for each in found), found


@pytest.mark.slow
async def test_without_the_sweep_a_committed_event_is_never_published(folder):
    found = await control_dies_between_commit_and_publish(folder, "sweep")
    assert [each.check for each in found] == ["published"]


@pytest.mark.slow
async def test_with_a_result_and_its_checkpoint_apart_an_ended_call_loses_its_change(folder):
    found = await worker_dies_as_it_reports_a_large_output(folder, "one commit")
    assert {each.check for each in found} == {"checkpoints", "files", "pushes"}, found
    assert all("['changes:one']" in each.detail for each in found), found


@pytest.mark.slow
async def test_without_the_push_the_log_tells_of_a_commit_that_the_remote_lacks(folder):
    found = await worker_dies_as_it_reports_a_large_output(folder, "push")
    assert {each.check for each in found} == {"pushes"}, found
    assert "a commit that the session's branch lacks" in found[0].detail
