import asyncio
import contextlib
import json
import socket

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.installation import eventually


async def seqs(events, until):
    found = []
    async with contextlib.aclosing(events):
        async for seq, frame in events:
            assert frame["seq"] == seq
            found.append(seq)
            if seq == until:
                return found
    return found


async def test_a_reader_cut_off_at_50_gets_each_later_event_once_from_a_restarted_gateway(gateway):
    await gateway.open()
    await gateway.chat({"say": "early\u2028\n\ndata: x", "times": 60})
    cut_off = gateway.events()
    early = [(await anext(cut_off))[0] for _ in range(50)]
    await gateway.stop()
    session = await gateway.client.attach("s")
    await (await session.prompt('[{"say": "missed", "times": 2000}]')).result()
    await cut_off.aclose()
    await gateway.start()

    resumed = gateway.events("sessions/s/events?after=3", headers={"last-event-id": "50"})
    reading = asyncio.create_task(seqs(resumed, 2500))
    await gateway.chat({"say": "live", "times": 500})
    assert early + await reading == list(range(1, 2501))
    head = (await session.summary()).head
    assert await seqs(gateway.events(f"sessions/s/events?after={head - 1}&follow=false"), 0) == [
        head
    ]
    await gateway.call("GET", f"sessions/s/events?after={head + 9}", status=422)


async def test_a_reader_that_stalls_holds_up_nobody_and_then_misses_nothing(gateway):
    await gateway.open()
    stalled = socket.socket()
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 200_000)
    stalled.connect(("127.0.0.1", gateway.http.base_url.port))
    url = f"{gateway.url.replace('http', 'ws')}/api/sessions/s/events"
    protocols = ["longhaul", f"bearer.{gateway.token}"]
    async with connect(
        url, sock=stalled, subprotocols=protocols, max_queue=1, close_timeout=0
    ) as slow:
        quick = asyncio.create_task(seqs(gateway.events(), 200))
        await gateway.chat({"say": "x" * 60_000, "times": 200})
        assert await quick == list(range(1, 201))
        assert [json.loads(await slow.recv())["seq"] for _ in range(200)] == list(range(1, 201))
    for options, status in (({}, 401), ({"subprotocols": protocols, "origin": "http://x"}, 403)):
        with pytest.raises(InvalidStatus, match=str(status)):
            await connect(url, proxy=None, **options)
    for ending, status in (("?after=x", "422"), ("/nothing", "404")):
        with pytest.raises(InvalidStatus, match=status):
            await connect(url + ending, proxy=None, subprotocols=protocols)


async def test_a_chat_streams_its_turn_and_a_reader_that_leaves_frees_its_place(stopped):
    gateway = await stopped.start(streams=1)
    said = {"agent": "scripted", "message": '[{"sleep": 0.2}, {"say": "hello"}]'}
    asking = {"json": said, "headers": {"accept": "text/event-stream"}}
    bodies = [frame["body"] async for _, frame in gateway.events("chat", "POST", **asking)]
    assert (bodies[-1]["type"], bodies[-1]["payload"]["text"]) == ("agent.turn.completed", "hello")

    await gateway.open()
    only = gateway.events()
    await anext(only)
    await gateway.call("GET", "sessions/s/events", status=429)
    await only.aclose()

    async def has_room():
        return (await gateway.http.get("/api/sessions/s/events?follow=false")).is_success

    await eventually(has_room)
