"""Which replica runs a reverse call, how often, and until when."""

import asyncio
import contextlib
import itertools
import json
import shutil
import sys

from longhaul import Call, Client
from longhaul.stack.data_folder import add_tenant
from longhaul.stack.nats_accounts import tenant_login
from longhaul.stack.servers import prepare_servers
from tests.client.scripts import outcomes, play, scripted
from tests.installation import WAIT_SECONDS, eventually

STREAM = "LONGHAUL_default_RPC"
WORK = "x-shop.work"
HANGING_PRODUCT = """
import asyncio, sys
from longhaul import Client

client = Client(sys.argv[1])

@client.serves("x-shop.work")
async def work():
    print("started", flush=True)
    await asyncio.Future()

async def main():
    async with client:
        await asyncio.Future()

asyncio.run(main())
"""
TRACED_PRODUCT = """
import asyncio, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from longhaul import Client

trace.set_tracer_provider(TracerProvider())
client = Client(sys.argv[1])

@client.serves("x-shop.work")
def work():
    span = trace.get_current_span()
    print(span.name, f"{span.parent.trace_id:032x}-{span.parent.span_id:016x}", flush=True)

async def main():
    async with client:
        await asyncio.Future()

asyncio.run(main())
"""


class Replica(Client):
    """Answers with its name. A call whose body is "hold" first waits for `release`."""

    def __init__(self, url, name="a", **options):
        super().__init__(url, **options)
        self.started, self.cancelled, self.release = [], [], asyncio.Event()

        @self.serves(WORK)
        async def work(body, call: Call):
            self.started.append(call.request_id)
            try:
                if body == "hold":
                    await self.release.wait()
            except asyncio.CancelledError:
                await asyncio.sleep(0.01)  # Clean-up that a second cancellation would cut short.
                self.cancelled.append(call.request_id)
                raise
            return name


@contextlib.asynccontextmanager
async def program(code, url):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, url, stdout=asyncio.subprocess.PIPE, env={}
    )
    try:
        yield process
    finally:
        process.kill()
        await process.wait()


async def consumer_is(product, condition, name="x-shop_work"):
    async def holds():
        info = await product.request(f"$JS.API.CONSUMER.INFO.{STREAM}.{name}", b"")
        return "error" not in info and condition(info)

    await eventually(holds)


async def settled(product):
    await consumer_is(product, lambda info: not (info["num_pending"] or info["num_ack_pending"]))


async def put(product, request_id, body=None, method=WORK, headers=None, **fields):
    """Publishes a request as a broker would."""
    frame = {"kind": "rpc.request", "requestId": request_id, "method": method, "body": body}
    data = json.dumps({"deadlineMs": 60_000, **frame, **fields}).encode()
    subject = f"longhaul.default.rpc.s.{method}"
    await product.nats.jetstream().publish(subject, data, headers=headers)


async def test_replicas_share_the_calls_and_each_call_runs_once(client, nats_url, product):
    async with Replica(nats_url, "a") as a, Replica(nats_url, "b") as b:
        await consumer_is(product, lambda info: info["num_waiting"] == 2)
        names = await outcomes(await play(await scripted(client), {"rpc": WORK, "times": 20}))
        await settled(product)
    assert set(names) == {"a", "b"}
    assert len(a.started + b.started) == len({*a.started, *b.started}) == 20


async def test_a_full_replica_leaves_a_call_to_another(client, nats_url, product):
    async with Replica(nats_url, "a", calls_at_once=1) as a:
        turns = [await play(await scripted(client), {"rpc": WORK, "body": "hold"}) for _ in "12"]
        await eventually(lambda: a.started)
        await consumer_is(
            product, lambda info: (info["num_pending"], info["num_waiting"]) == (1, 0)
        )
        async with Replica(nats_url, "b") as b:
            await eventually(lambda: b.started)
            a.release.set()
            b.release.set()
            assert sorted([await outcomes(each) for each in turns]) == [["a"], ["b"]]


async def test_a_call_that_outlasts_the_ack_wait_stays_with_its_replica(client, nats_url, product):
    async with Replica(nats_url, "a") as a:
        progress = await product.nats.subscribe(f"$JS.ACK.{STREAM}.>")
        turn = await play(await scripted(client), {"rpc": WORK, "body": "hold"})
        await eventually(lambda: a.started)
        async with Replica(nats_url, "b") as b:
            assert [(await progress.next_msg(WAIT_SECONDS)).data for _ in range(5)] == [b"+WPI"] * 5
            a.release.set()
            assert (await outcomes(turn), b.started) == (["a"], [])


async def test_a_product_that_restarts_mid_call_runs_it_again(client, nats_url, product):
    async with Replica(nats_url, "before") as before:
        acks = await product.nats.subscribe(f"$JS.ACK.{STREAM}.>")
        turn = await play(await scripted(client), {"rpc": WORK, "body": "hold"})
        await eventually(lambda: before.started)
    assert before.cancelled == before.started
    while (await acks.next_msg(WAIT_SECONDS)).data != b"-NAK":
        pass
    async with Replica(nats_url, "after") as after:
        after.release.set()
        assert await outcomes(turn) == ["after"]
    assert after.started == before.started


async def test_the_call_of_a_killed_replica_goes_to_another(client, nats_url):
    async with program(HANGING_PRODUCT, nats_url) as doomed:
        turn = await play(await scripted(client), {"rpc": WORK})
        assert await doomed.stdout.readline() == b"started\n"
    async with Replica(nats_url, "survivor"):
        assert await outcomes(turn) == ["survivor"]


async def test_a_product_that_was_down_runs_only_the_calls_still_open(client, nats_url, product):
    await outcomes(await play(await scripted(client, "late"), {"rpc": WORK, "deadlineMs": 100}))
    dropped, waiting = await scripted(client, "dropped"), await scripted(client, "waiting")
    await play(dropped, {"rpc": WORK})
    turn = await play(waiting, {"rpc": WORK})
    await product.logged("supervisor.rpc.requested", session="dropped")
    await dropped.interrupt()
    await product.logged("supervisor.rpc.completed", session="dropped")
    await put(product, "of-no-session")
    await asyncio.sleep(1)  # Only a request of this age is checked.
    # With room for one, a request is judged before the cancel behind it is read.
    async with Replica(nats_url, calls_at_once=1) as replica:
        assert await outcomes(turn) == ["a"]
        await settled(product)
    (requested,) = await product.logged("supervisor.rpc.requested", session="waiting")
    assert replica.started == [requested["requestId"]]


async def test_an_interrupt_cancels_the_function_in_whichever_replica(client, nats_url, product):
    # It is full, so the consumer gives the cancel to the other.
    async with Replica(nats_url, calls_at_once=1) as busy:
        session = await scripted(client)
        turn = await play(session, {"rpc": WORK, "body": "hold", "deadlineMs": 600_000})
        await eventually(lambda: busy.started)
        async with Replica(nats_url) as other:
            await session.interrupt()
            assert (await turn.result()).status == "interrupted"
            assert await eventually(lambda: busy.cancelled) == busy.started
            await settled(product)
    assert other.started == []


async def test_the_deadline_cancels_the_function_with_no_broker(installation, nats_url, product):
    await installation.start("binder", "journal")
    async with Replica(nats_url) as replica:
        await settled(product)
        numbers = itertools.count()

        async def started():
            """On a busy machine, a deadline may pass before the function can start."""
            await put(product, f"r{next(numbers)}", "hold", deadlineMs=500)
            await settled(product)
            return replica.started

        [request_id] = await eventually(started)
        assert await eventually(lambda: replica.cancelled) == [request_id]


async def test_a_repeat_is_answered_again_without_running(installation, nats_url, product):
    await installation.start("binder", "journal")
    replies = await product.nats.subscribe("longhaul.default.reply.s")
    async with Replica(nats_url) as replica:
        await settled(product)
        for _ in range(2):
            await put(product, "r1", "hold")
        await consumer_is(product, lambda info: info["num_ack_pending"] == 2)
        replica.release.set()
        await settled(product)
        await put(product, "r1", "hold")
        first, again = [json.loads((await replies.next_msg(WAIT_SECONDS)).data) for _ in "12"]
    result = {"status": "ok", "value": "a"}
    assert first == again == {"kind": "rpc.response", "requestId": "r1", "result": result}
    assert replica.started == ["r1"]


async def test_unknown_fields_and_frames_are_passed_over(installation, nats_url, product):
    await installation.start("binder", "journal")
    replies = await product.nats.subscribe("longhaul.default.reply.s")
    async with Client(nats_url) as client:
        client.serves("git.issue-token")(lambda request: {"token": request.url})
        await consumer_is(product, bool, "git_issue-token")
        await put(product, "r1", method="git.issue-token", kind="rpc.news")
        await put(product, "r2", {"url": "u", "scope": "all"}, "git.issue-token", priority=1)
        reply = json.loads((await replies.next_msg(WAIT_SECONDS)).data)
    assert (reply["requestId"], reply["result"]["value"]) == ("r2", {"token": "u"})


async def test_a_request_is_acked_only_once_its_response_is_stored(installation, nats_url, product):
    await (await installation.start("binder")).stop()
    jetstream = product.nats.jetstream()
    config = (await jetstream.stream_info("LONGHAUL_default_REPLY")).config
    await jetstream.update_stream(config, max_msg_size=1)
    replies = await product.nats.subscribe("longhaul.default.reply.s")
    async with Replica(nats_url) as replica:
        await settled(product)
        await put(product, "r1")
        for _ in range(2):
            await replies.next_msg(WAIT_SECONDS)
        await consumer_is(product, lambda info: info["num_ack_pending"] == 1)
        await jetstream.update_stream(config)
        await settled(product)
    assert (await jetstream.stream_info(config.name)).state.messages == 1
    assert replica.started == ["r1"]


async def test_a_tool_goes_to_the_replica_that_has_it_or_is_unknown(client, nats_url, product):
    client.tool(lambda: "old", name="old")
    async with Client(nats_url) as newer:
        new = newer.tool(lambda: "new", name="new")
        await consumer_is(product, lambda info: info["num_waiting"] == 2, "tool_execute")
        session = await scripted(newer, tools=[new])
        assert (
            await outcomes(await play(session, {"tool": "new", "times": 2})) == [("ok", "new")] * 2
        )
    turn = await play(await client.attach(session.id), {"tool": "new"})
    message = "The product has no tool named new. (longhaul.unknown-method)"
    assert await outcomes(turn) == [("error", message)]


async def test_a_confined_tenant_may_start_first_and_outlives_nats(installation, tmp_path):
    (data := tmp_path / "servers").mkdir(0o700)
    login = f"{tenant_login('shop')}:{add_tenant(data, 'shop')}"
    async with prepare_servers(data) as servers:
        await servers.nats.start()
        url = f"nats://{login}@{servers.nats_url.partition('@')[2]}"
        async with Replica(url, tenant="shop") as replica:
            await installation.start(nats_url=servers.nats_url, tenant="shop")
            session = await scripted(replica)
            assert await outcomes(await play(session, {"rpc": WORK})) == ["a"]
            await servers.nats.stop()
            shutil.rmtree(servers.data / "nats" / "jetstream")
            await servers.nats.start()
            assert await outcomes(await play(session, {"rpc": WORK})) == ["a"]
            await installation.stop()


async def test_a_function_runs_in_the_requests_trace(installation, nats_url, product):
    await installation.start("binder")
    parent = f"{'1a' * 16}-{'2b' * 8}"
    async with program(TRACED_PRODUCT, nats_url) as traced:
        await settled(product)
        await put(product, "r1", headers={"traceparent": f"00-{parent}-01"})
        line = (await traced.stdout.readline()).decode()
    assert line == f"process longhaul.{{tenant}}.rpc.{{session}}.{{method}} {parent}\n"
