import asyncio
import contextlib

import psycopg

from longhaul import Client
from longhaul.extensions import Extension
from longhaul.extensions.agents import AgentError, Provider
from longhaul_contracts import events, limits
from longhaul_contracts.errors import Code
from tests.runtime.sessions import ALLOW, play

# Below a batch's size; above it; too big for a message; and several messages' worth.
SIZES = [100, 70 * limits.KIB, 600 * limits.KIB, 3 * limits.MIB]


async def test_a_result_of_any_size_commits_with_its_checkpoint(client, postgres_url):
    session = await client.open(agent="scripted", policy=ALLOW)
    steps = [{"shell": f"touch {size}; head -c {size} /dev/zero | tr '\\0' x"} for size in SIZES]
    assert (await (await play(session, *steps)).result()).status == "completed"

    log = {each.seq: each async for each in session.history()}
    with psycopg.connect(postgres_url) as db:
        transactions = dict(db.execute("SELECT seq, xmin::text FROM longhaul.events"))
    results = [each for each in log.values() if isinstance(each.payload, events.ToolCompleted)]
    assert [len((await session.whole(each)).output) for each in results] == SIZES
    for result in results:
        together = [log[seq] for seq in log if transactions[seq] == transactions[result.seq]]
        after = [each.type for each in together if each.seq > result.seq]
        assert events.CheckpointSaved.type in after


async def test_a_worker_ends_though_its_session_has_dropped_a_cancellation(
    installation, nats_url, install
):
    waiting = asyncio.Event()

    class FailsAsItIsCancelled:
        async def run(self, turn):
            waiting.set()
            try:
                await asyncio.Future()
            finally:
                raise AgentError(Code.AGENT_FAILED, "Its process was killed.")

        async def settle(self):
            pass

    class Offering(Extension):
        def provider(self, name):
            return Provider(lambda _: contextlib.nullcontext(FailsAsItIsCancelled()))

    install(offering=Offering)
    await installation.start("binder", "journal", "rpc", "payloads")
    worker = await installation.start("runtime")
    async with Client(nats_url) as client:
        await (await client.open(agent="failing")).prompt("hello")
        await waiting.wait()
        ending = asyncio.create_task(worker.kill())
        assert (await asyncio.wait([ending], timeout=15))[0] == {ending}
