"""Publishes a frame, and retries until longhaul acks or rejects it."""

import asyncio
import contextlib
import importlib.util
import inspect
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from pydantic_core import from_json

from longhaul.transport.nats_client import HEADER_NAME
from longhaul_contracts import limits, parsing, subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.frames import Bootstrap, Command
from longhaul_contracts.subjects import SessionKey

Headers = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_RESEND_SECONDS = 1
_LONGEST_RESEND_SECONDS = 4
# JetStream refuses more than 64 KiB.
_HEADERS_BYTES = 32 * limits.KIB
_TRACED = all(map(importlib.util.find_spec, ("opentelemetry", "opentelemetry.trace")))


async def send(
    connection: Nats,
    key: SessionKey,
    frame: Bootstrap | Command,
    timeout: float,
    headers: Headers | None = None,
) -> None:
    """Returns once the frame's effect is stored in Postgres, or raises its refusal."""
    data = frame.encode()
    parsing.check_size(data)
    correlation = uuid.uuid4().hex
    answered: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()

    async def on_answer(message: Msg) -> None:
        ours = (message.headers or {}).get(subjects.CORRELATION_HEADER) == correlation
        if ours and not answered.done():
            answer = from_json(message.data)
            code = answer.get("errorCode")
            answered.set_result(Refusal(code, answer.get("detail") or code) if code else None)

    # A plain subscription sees what JetStream stores too, and leaves no consumer behind.
    subscription = await connection.subscribe(key.subject("ack"), cb=on_answer)
    try:
        with _traced(key.subject("cmd")) as own:
            own[subjects.CORRELATION_HEADER] = correlation
            async with asyncio.timeout(timeout):
                wait = _RESEND_SECONDS
                while not answered.done():
                    latest = {**await _given(headers or {}), **own}
                    with contextlib.suppress(nats.errors.OutboundBufferLimitError):
                        await connection.publish(key.subject("cmd"), data, headers=latest)
                    await asyncio.wait([answered], timeout=wait)
                    wait = min(2 * wait, _LONGEST_RESEND_SECONDS)
    except TimeoutError:
        detail = (
            f"No ack came within {timeout:g} s. Is longhaul running for the tenant {key.tenant}, "
            "and are these its NATS credentials? The frame may still take effect; sending it "
            "again with the same command id is safe."
        )
        raise Refusal(Code.UNAVAILABLE, detail) from None
    finally:
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()
    if refusal := answered.result():
        raise refusal


async def _given(headers: Headers) -> Mapping[str, str]:
    made = headers() if callable(headers) else headers
    given = await made if inspect.isawaitable(made) else made
    for name, value in given.items():
        if not HEADER_NAME.fullmatch(name) or "\r" in value or "\n" in value:
            raise ValueError(f"The header {name!r} needs a plain name and a value of one line.")
    if sum(len(f"{name}: {value}\r\n".encode()) for name, value in given.items()) > _HEADERS_BYTES:
        raise ValueError(f"The headers are over the limit of {_HEADERS_BYTES:,} bytes.")
    return given


@contextlib.contextmanager
def traced_answer(request: Msg) -> Iterator[dict[str, str]]:
    """Continues a reverse call's trace, and gives the headers of its response."""
    if not _TRACED:
        yield {}
        return
    from longhaul.observability import tracing

    parent = tracing.header(request.headers)
    with tracing.processing(subjects.RPC_TEMPLATE, request.subject, parent):
        traceparent = tracing.traceparent()
        yield {subjects.TRACE_HEADER: traceparent} if traceparent else {}


@contextlib.contextmanager
def _traced(subject: str) -> Iterator[dict[str, str]]:
    """Gives the headers that continue the product's trace, if the product uses OpenTelemetry."""
    headers: dict[str, str] = {}
    if not _TRACED:
        yield headers
        return
    from longhaul.observability import tracing

    with tracing.sending(subjects.COMMAND_TEMPLATE, subject):
        if traceparent := tracing.traceparent():
            headers[subjects.TRACE_HEADER] = traceparent
        yield headers
