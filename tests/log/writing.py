"""Writes a session's log as the services do, from inputs that the caller chooses."""

import asyncio
import contextlib

import pytest

from longhaul import Client
from longhaul.bus.connection import connect
from longhaul.log import database
from longhaul.log.publisher import Publisher
from longhaul.log.writer import Writer
from longhaul.settings import Settings
from longhaul.transport.payloads import Payloads
from longhaul_contracts import events
from longhaul_contracts.subjects import SessionKey
from tests.core import story


def bound(session="s", labels=None, **policy):
    body = story.bound(**policy).body.model_copy(update={"session_id": session, "labels": labels})
    return events.SessionBound(body=body, body_hash="0" * 64)


def said(text, turn="t1"):
    return events.MessageCompleted(turn_id=turn, message_id="m", text=text)


@contextlib.asynccontextmanager
async def writer(settings):
    """Gives a function that decides and appends inputs, at the time `at_ms` if there is one."""
    async with database.connect(settings.postgres_url) as db, connect(settings, "test") as bus:
        publisher = Publisher(db, bus, settings.served_tenants)
        log = Writer(db, publisher, Payloads(bus.nats).put)

        async def write(*inputs, session="s", tenant="default", at_ms=None):
            def make(unit):
                unit.now_ms = at_ms or unit.now_ms
                for each in inputs:
                    unit.apply(each)
                return unit.state

            return await log.change(SessionKey.of(tenant, session), make)

        loops = (log.run(), publisher.publish_forever(), publisher.mark_forever())
        tasks = [asyncio.create_task(each) for each in loops]
        try:
            yield write
        finally:
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.2)


@pytest.fixture
async def write(installation):
    """Appends to an installation that has no worker."""
    await installation.start("journal", "payloads")
    async with writer(Settings(**installation.settings)) as write:
        yield write


@pytest.fixture
async def reading(nats_url):
    async with Client(nats_url) as client:
        yield client
