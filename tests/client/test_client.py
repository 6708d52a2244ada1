import asyncio
import json
import subprocess
import sys

import pytest

from longhaul import Client, Refusal
from longhaul_contracts import commands, events
from tests.installation import eventually


async def test_opening_twice_is_one_session_and_other_arguments_are_refused(client):
    await client.open("s", agent="scripted", labels={"a": "b"})
    await client.open("s", agent="scripted", labels={"a": "b"})
    with pytest.raises(Refusal) as refusal:
        await client.open("s", agent="claude")
    assert refusal.value.code == "agent-core.bootstrap-configuration-conflict"
    assert [each.labels async for each in client.sessions()] == [{"a": "b"}]


async def test_attaching_to_no_session_is_refused(client):
    with pytest.raises(Refusal, match="unknown-session"):
        await client.attach("nobody")


async def test_each_turn_yields_its_own_events(client):
    session = await client.open(agent="scripted")
    turns = [await session.prompt(text) for text in "abc"]
    for turn, text in zip(turns, "abc", strict=True):
        said = [each.payload async for each in turn if each.type == "agent.message.completed"]
        assert [each.text for each in said] == [text]


async def test_a_prompt_sent_again_under_its_id_finds_its_turn(client):
    session = await client.open(agent="scripted")
    results = [await (await session.prompt("a", command_id="c")).result() for _ in range(2)]
    assert results[0] == results[1]
    assert (await session.summary()).turns == 1


async def test_a_cancelled_prompt_has_no_result(client):
    session = await client.open(agent="scripted")
    await session.prompt(json.dumps([{"sleep": 600}]))
    queued = await session.prompt("later")
    await queued.cancel()
    with pytest.raises(Refusal, match="prompt-dropped"):
        await queued.result()


async def test_a_reader_that_falls_far_behind_misses_and_repeats_nothing(client):
    session = await client.open(agent="scripted")
    reader = session.follow(0)
    seqs = [(await anext(reader)).seq]
    await (await session.prompt(json.dumps([{"say": "x", "times": 5000}]))).result()
    async for event in reader:
        seqs.append(event.seq)
        if isinstance(event.payload, events.TurnCompleted):
            break
    assert seqs == list(range(1, 5010))


async def test_following_from_an_offset_skips_repeats_and_fills_gaps(client, product):
    session = await client.open("s", agent="scripted")
    await (await session.prompt("a")).result()
    log = await product.log()
    reader = session.follow(3)
    assert [(await anext(reader)).frame for _ in log[3:]] == log[3:]
    for stale in log[4], {**log[4], "seq": 1000}:
        await product.nats.publish("longhaul.default.event.s", json.dumps(stale).encode())
    await session.prompt("b")
    assert [(await anext(reader)).seq for _ in range(2)] == [len(log) + 1, len(log) + 2]


async def test_a_command_is_sent_again_until_a_binder_is_there(installation, nats_url):
    async with Client(nats_url) as client:
        opening = asyncio.create_task(client.open("s", agent="scripted"))
        await installation.start("binder", "journal")
        assert (await (await opening).summary()).head == 1


async def test_with_no_longhaul_a_call_gives_up_and_says_so(nats_url):
    async with Client(nats_url, timeout=0.2) as client:
        with pytest.raises(Refusal, match="Is longhaul running"):
            await client.open()


async def test_a_command_past_the_frame_limit_is_refused_before_it_is_sent(client):
    session = await client.open(agent="scripted")
    with pytest.raises(Refusal, match="frame-too-large"):
        await session.send(commands.SendPrompt(mode="queue", prompt="x" * 2**21, attachments=[]))


def test_the_client_loads_none_of_the_servers_libraries():
    code = "import sys; from longhaul import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"psycopg", "pydantic_settings", "rich", "typer"} & set(loaded)


async def subscriptions_return_to(client, count):
    await eventually(lambda: len(client.queries.connection._subs) == count, seconds=20)


async def test_a_live_turn_that_nobody_reads_stops_listening_at_its_end(client):
    session = await client.open(agent="scripted")
    await session.summary()
    before = len(client.queries.connection._subs)
    turns = [await session.prompt(text, live=True) for text in "abc"]
    await subscriptions_return_to(client, before)
    assert [(await each.result()).text for each in turns] == ["a", "b", "c"]
    await subscriptions_return_to(client, before)


async def test_a_live_turn_stops_listening_once_it_is_dropped_or_refused(installation, nats_url):
    await installation.start("binder", "journal")  # With no worker, no turn ends.
    async with Client(nats_url) as client:
        session = await client.open(agent="scripted")
        await session.summary()
        before = len(client.queries.connection._subs)
        turn = await session.prompt("a", live=True, command_id="same")
        assert len(client.queries.connection._subs) > before
        with pytest.raises(Refusal, match="command-conflict"):
            await session.prompt("b", live=True, command_id="same")
        del turn
        await subscriptions_return_to(client, before)
