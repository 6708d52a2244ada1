"""A router's handlers get typed requests, and their callers get results and errors."""

import asyncio
import json

import pytest

from longhaul.bus.connection import connect
from longhaul.bus.router import Router, Subject
from longhaul.settings import Settings
from longhaul.transport.request_reply import request
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Model

SUBJECT = "longhaul._worker.greet"


class Greeting(Model):
    text: str


@pytest.fixture
async def bus(nats_url):
    async with connect(Settings(nats_url=nats_url), "test") as bus:
        yield bus


async def serve(bus, handler, **options):
    router = Router("test")
    router.add(f"{SUBJECT}.*", handler, **options)
    await router.start(bus)


async def ask(bus, **body):
    reply = await request(bus.nats, f"{SUBJECT}.ada", json.dumps(body).encode(), timeout=30)
    return json.loads(reply.data)


async def greet(greeting: Greeting, subject: Subject):
    if greeting.text == "refuse":
        raise Refusal(Code.NOT_FOUND, "Nobody is there.")
    if greeting.text == "fail":
        raise ValueError("a secret")
    return Greeting(text=f"{greeting.text}, {subject.rpartition('.')[2]}")


async def test_a_handler_gets_its_model_without_the_fields_that_it_does_not_know(bus):
    await serve(bus, greet)
    assert await ask(bus, text="Hello", newer=1) == {"text": "Hello, ada"}


async def test_a_strict_route_names_the_field_at_fault(bus):
    await serve(bus, greet, strict=True)
    with pytest.raises(Refusal, match="newer: is not a known field"):
        await ask(bus, text="Hello", newer=1)


@pytest.mark.parametrize(("text", "code"), [("refuse", Code.NOT_FOUND), ("fail", Code.INTERNAL)])
async def test_an_error_is_answered_with_its_code(bus, text, code):
    await serve(bus, greet)
    with pytest.raises(Refusal) as raised:
        await ask(bus, text=text)
    assert raised.value.code == code
    assert "secret" not in raised.value.detail


async def test_stopping_answers_the_requests_that_were_waiting_for_room(bus):
    started, may_end = asyncio.Event(), asyncio.Event()

    async def slow(greeting: Greeting):
        started.set()
        await may_end.wait()
        return greeting

    await serve(bus, slow, at_once=1)
    asking = asyncio.gather(*(ask(bus, text=each) for each in "abc"))
    await started.wait()
    stopping = asyncio.create_task(bus.stop_listening())
    await bus.nats.flush()
    may_end.set()
    await stopping
    assert [each["text"] for each in await asking] == list("abc")
