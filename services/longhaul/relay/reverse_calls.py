"""Reads one session's reverse calls: those that are open now, and all that come."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from datetime import UTC, datetime, timedelta
from typing import Any

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import api
from pydantic_core import from_json

from longhaul.client import Refusal, Session
from longhaul.transport.nats_client import staying_cancelled
from longhaul_contracts import subjects
from longhaul_contracts.subjects import SessionKey

_PULL_SECONDS = 2
_RETRY_SECONDS = 0.25
# NATS removes the consumer of a connection that has been gone for so long.
_ABANDONED_SECONDS = 30

_logger = logging.getLogger(__name__)


async def follow(
    connection: Nats, key: SessionKey, session: Session
) -> AsyncGenerator[dict[str, Any]]:
    """After a fault of NATS it starts over, so a frame may come again."""
    while True:
        try:
            async with contextlib.aclosing(_read(connection, key, session)) as frames:
                async for frame in frames:
                    yield frame
        except (nats.errors.Error, OSError, Refusal) as error:
            _logger.debug("Reading reverse calls again after %r", error)
        await asyncio.sleep(_RETRY_SECONDS)


async def _read(
    connection: Nats, key: SessionKey, session: Session
) -> AsyncGenerator[dict[str, Any]]:
    """Ends when a delivery has been lost."""
    jetstream = connection.jetstream(timeout=_PULL_SECONDS)
    stream = subjects.stream_name(key.tenant, "rpc")
    config = api.ConsumerConfig(
        ack_policy=api.AckPolicy.NONE, inactive_threshold=_ABANDONED_SECONDS
    )
    backlog = (await jetstream.stream_info(stream)).state.last_seq
    still_open = (await session.summary()).open_rpcs or ()
    pulls = await jetstream.pull_subscribe(key.rpc_subject(">"), stream=stream, config=config)
    try:
        delivered = 0
        while True:
            try:
                with staying_cancelled():
                    [message] = await pulls.fetch(1, _PULL_SECONDS)
            except TimeoutError:
                sent = (await pulls.consumer_info()).delivered
                if sent and sent.consumer_seq != delivered:
                    return
                continue
            where, delivered = message.metadata.sequence, delivered + 1
            if where.consumer != delivered:
                return
            frame = from_json(message.data)
            if frame["kind"] == "rpc.cancel":
                yield frame
            elif where.stream > backlog or frame["requestId"] in still_open:
                left_ms = frame["deadlineMs"] - _age_ms(message)
                if left_ms > 0:
                    yield frame | {"deadlineMs": left_ms}
    finally:
        with contextlib.suppress(nats.errors.Error):
            await pulls.unsubscribe()


def _age_ms(message: Msg) -> int:
    """A deadline counts from the stream's timestamp, which a WebSocket does not carry."""
    return max(0, (datetime.now(UTC) - message.metadata.timestamp) // timedelta(milliseconds=1))
