"""A bootstrap that adopts a history, with no worker anywhere."""

import asyncio
import io

import pytest

from longhaul import Client, Refusal
from longhaul.log import database
from longhaul.log.admin import verify
from longhaul.transport.payloads import Payloads
from longhaul_contracts import events
from longhaul_contracts.model import Stored
from longhaul_contracts.subjects import SessionKey
from tests.histories import assistant, call, claude, outline, result, user, written
from tests.product import bootstrap, command, payloads, prompt

TURN = b'{"type":"prompt","text":"hello"}\n{"type":"message","text":"hi"}\n'


@pytest.fixture
async def client(installation, nats_url):
    await installation.start("journal", "payloads")
    async with Client(nats_url) as client:
        yield client


async def uploaded(product, data):
    return (await Payloads(product.nats).put(SessionKey("default", "s"), data)).model_dump()


async def test_the_client_warns_of_all_that_it_drops(client, installation, tmp_path, caplog):
    await installation.start("binder")
    records = claude(user("hello"), {"type": "new"}, user("A task", isSidechain=True))
    await client.adopt(written(tmp_path / "history", records))
    assert "history:2: has an unknown or malformed record" in caplog.text
    assert "Left out entries of sub-agents: 1" in caplog.text


async def test_a_history_larger_than_a_frame_is_logged_once(
    client, installation, postgres_url, tmp_path
):
    await installation.start("binder")
    long, turns = "é" * 200_000, [user("hello"), assistant("hi")] * 200
    records = claude(user(long), call("a"), result("a", long), call("b", "rm -r ."), *turns)
    path = written(tmp_path / "history", records)
    session, twin = await asyncio.gather(client.adopt(path), client.adopt(path))
    log = [each async for each in session.history()]
    assert (await client.adopt(path)).id == twin.id == session.id
    summary = await session.summary()
    assert (summary.state, summary.provider, summary.turns) == ("idle", "claude", 201)
    assert summary.head == len(log) == log[0].payload.adopted_until
    assert outline([await session.whole(each) for each in log])[1:9] == [
        *[("shell", {"command": "ls"}), ("ok", long), ("shell", {"command": "rm -r ."})],
        *[("unknown", ""), "interrupted", ("queue", "hello"), ("said", "hi"), "completed"],
    ]
    [attached] = log[1].payload.body.attachments
    stored = Stored.of(io.BytesIO(long.encode()))
    await session.payloads.get(stored, io.BytesIO())
    assert attached.sha256 == stored.sha256
    assert len((await session.transcript(limit=7)).messages) == 7

    async def fault(key, stored, _):
        await session.payloads.get(stored, io.BytesIO())

    async with database.connect(postgres_url) as db:
        [finding] = [each async for each in verify.verify(db, fault)]
    assert (finding.events, finding.damage) == (len(log), [])
    with pytest.raises(Refusal, match="command-conflict"):
        await session.prompt("another", command_id=log[1].payload.command_id)


async def test_another_binder_finishes_a_history_and_no_command_lands_inside_it(
    client, installation, product, tmp_path
):
    first, turns = await installation.start("binder"), 400
    # The output cannot be logged until the store takes its whole.
    big = b'{"type":"message","text":"%b"}\n' % (b"x" * 200_000)
    adopt = await uploaded(product, TURN * turns + big)
    whole = events.MessageCompleted(
        turn_id=f"t{turns}", message_id=f"adopted-{2 * turns + 1}", text="x" * 200_000
    )
    obstacle = tmp_path / "payloads/default/s" / Stored.of(io.BytesIO(whole.encode())).sha256
    (obstacle / "in the way").mkdir(parents=True)
    initial = {"commandId": "first", "commandSeq": 1, "body": prompt("first")}
    frame = bootstrap(adopt=adopt, initialCommand=initial)
    assert (await product.send(frame))["errorCode"] == "longhaul.storage-failed"
    assert 1 < len(await product.log()) < 4 * turns
    assert (await product.send(command("now")))["errorCode"] == "longhaul.unknown-session"
    with pytest.raises(Refusal, match="still being adopted"):
        await client.fork("s")
    await first.stop()

    obstacle.rename(tmp_path / "aside")
    await installation.start("binder")
    await product.publish(command("second", prompt("second"), seq=2))
    assert (await product.send(frame))["nextEventSeq"] == 4 * turns + 3
    assert [(await product.answer())["commandId"] for _ in range(2)] == ["first", "second"]
    received = payloads(await product.log(), "supervisor.command.received")
    assert [each["body"]["prompt"] for each in received] == ["hello"] * turns + ["first", "second"]


async def test_a_wrong_history_binds_nothing(client, installation, product):
    await installation.start("binder")
    cases = {
        b"{": "line 3: is not a JSON object",
        b'{"type":"agent.tool.started"}': "line 3: type: must be one of prompt,",
        b'{"type":"call","id":"c"}': "line 3: kind: is required",
        b'{"type":"prompt","text":" "}': "line 3: prompt is blank",
        b'{"type":"prompt","text":"%b"}' % (b"x" * 130_000): "line 3: is a prompt of over",
    }
    bodies = [({"adopt": await uploaded(product, TURN + bad)}, why) for bad, why in cases.items()]
    good = await uploaded(product, TURN)
    bodies += [
        ({"adopt": Stored.of(io.BytesIO(b"absent")).model_dump()}, "The session has no such"),
        ({"adopt": {**good, "byteSize": 2**40}}, "It is over 256 MiB"),
        ({"adopt": good, "forkFrom": {"sessionId": "p", "seq": 1}}, "cannot be given with"),
    ]
    for body, why in bodies:
        ack = await product.send(bootstrap(**body))
        assert ack["errorCode"] == "agent-core.bootstrap-admission-rejected"
        assert ack["detail"].startswith(f"body.adopt: {why}")
    await product.bind(adopt=good)
