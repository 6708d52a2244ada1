"""Takes frames off the `cmd` streams, commits what they cause, and only then answers them."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from nats.aio.msg import Msg
from pydantic import TypeAdapter

from longhaul.binder import handlers, parse
from longhaul.binder.bootstrap import reservations
from longhaul.binder.bootstrap.handler import Bootstraps
from longhaul.binder.config import BinderConfig
from longhaul.binder.frame_order import FrameOrder
from longhaul.binder.handlers import Result
from longhaul.binder.output_schemas import OutputSchemas
from longhaul.bus import acks, streams
from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.core.session.deduplication import Proposal
from longhaul.log import quarantine
from longhaul.log.database import Database, Unavailable
from longhaul.log.unit_of_work import CommandKey
from longhaul.log.writer import Writer
from longhaul.observability import tracing
from longhaul_contracts import parsing, subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

if TYPE_CHECKING:
    from longhaul.observability.metrics import Metrics

_EARLY_AT_ONCE = 64
_TICK_SECONDS = 1
_TICKS_PER_CALM_LOOK = 5
_CALM_SECONDS = _TICKS_PER_CALM_LOOK * _TICK_SECONDS
_TICKS_PER_INSPECTION = 2 * _TICKS_PER_CALM_LOOK
_TIDY_SECONDS = 60
_PROGRESS_SECONDS = 3
_SECRET = {"credentials", "gitToken"}
_PROPOSAL: TypeAdapter[Proposal] = TypeAdapter(Proposal)

_logger = logging.getLogger(__name__)


class Binder:
    def __init__(
        self,
        bus: Bus,
        db: Database,
        writer: Writer,
        rules: BinderConfig,
        metrics: "Metrics | None" = None,
    ) -> None:
        self._metrics = metrics
        self._bus = bus
        self._db = db
        self._writer = writer
        self._settings = bus.settings
        self._rules = rules
        self._bootstraps = Bootstraps(bus, db, writer, rules.extensions)
        self._order = FrameOrder()
        self._schemas = OutputSchemas()

    async def on_frame(self, message: Msg) -> None:
        _, tenant, _, token = message.subject.split(".", 3)
        key, headers = SessionKey(tenant, token), message.headers or {}
        harmless = False
        with tracing.processing(
            subjects.COMMAND_TEMPLATE, message.subject, tracing.header(headers)
        ):
            try:
                frame = parsing.load(message.data)
                harmless = frame.get("kind") != "session.bootstrap" and not _SECRET & frame.keys()
                result = await self._commit(key, message, frame)
            except Refusal as refusal:
                result = Result([handlers.rejected_frame(refusal)])
            except Exception:
                # Delivering it again would only fail again; its sender will resend it.
                _logger.exception("Failed to handle a frame on %s", message.subject)
                fault = Refusal(Code.INTERNAL, "frame: the binder failed; its log has the cause")
                result = Result([handlers.rejected_frame(fault)])
            await acks.publish(self._bus, key, result.answers, result.session_id, headers)
        if self._metrics and result.answers:
            # Its start is by NATS's clock, so that the wait in the stream counts.
            self._metrics.ack_latency(max(0, time.time() - message.metadata.timestamp.timestamp()))
        # `watch_gaps` will come back to them, unless the session has been set aside.
        with contextlib.suppress(Unavailable, quarantine.Unreadable):
            await self._apply_due(key, result.next_number)
        if not harmless:  # A broken bootstrap may have its secrets anywhere.
            await streams.erase(self._bus, message)
        await self._bus.nats.publish(message.reply)

    async def _commit(self, key: SessionKey, message: Msg, frame: dict[str, Any]) -> Result:
        at, size = message.metadata.timestamp, len(message.data)
        read = parse.read(key, message.data, frame, at, message.headers or {}, self._rules)
        with self._order.place(key) as wait:
            read = await self._schemas.checked(key.tenant, read, wait)
            if isinstance(read, parse.Bootstrapping):
                async with _in_progress(message) if read.has_past else contextlib.nullcontext():
                    return await self._bootstraps.commit(key, read, size, wait)
            await wait()  # From here on, the writer keeps the order.
        change = partial(self._writer.change, key, size=size)
        if isinstance(read, parse.Incoming):
            return await change(partial(handlers.command, incoming=read), command=read.key)
        return await change(partial(handlers.event_ack, frame=read))

    async def _apply_due(self, key: SessionKey, next_number: int | None) -> None:
        while next_number:
            values = {**key._asdict(), "next": next_number, "limit": _EARLY_AT_ONCE}
            rows = await self._db.run("read.due_commands", values)
            results = await asyncio.gather(*(self._apply_early(key, row, False) for row in rows))
            next_number = results[-1].next_number if results else None

    async def _apply_early(self, key: SessionKey, row: tuple[Any, ...], overdue: bool) -> Result:
        id_hash, body_hash, waiting, traceparent, arrived_at = row
        command = CommandKey(id_hash, body_hash)
        with tracing.processing(subjects.COMMAND_TEMPLATE, key.subject("cmd"), traceparent):
            async with quarantine.essential(self._db, key, "applying an early command"):
                incoming = parse.Incoming(command, _PROPOSAL.validate_json(waiting), arrived_at)
                make = partial(handlers.early_command, incoming=incoming, overdue=overdue)
                result = await self._writer.change(key, make, command=command, size=len(waiting))
            await acks.publish(self._bus, key, result.answers, result.session_id)
        return result

    async def watch_gaps(self) -> None:
        """Rejects early commands whose gap was never filled, and recreates lost streams.

        It looks at every tick only while a gap is about to time out, or after a fault.
        """
        stats, is_calm = self._bus.nats.stats, False
        reconnects = stats["reconnects"]
        for tick in itertools.count(1):
            await asyncio.sleep(_TICK_SECONDS)
            has_reconnected = reconnects != (reconnects := stats["reconnects"])
            if is_calm and not has_reconnected and tick % _TICKS_PER_CALM_LOOK:
                continue
            is_calm = self._settings.command_gap_seconds > _CALM_SECONDS
            for tenant in self._settings.served_tenants:
                try:
                    if tick % _TICKS_PER_INSPECTION == 0:
                        await streams.ensure(self._bus, [tenant])
                    handled_until = await streams.handled_until(self._bus, tenant)
                    soon = datetime.now(UTC) + timedelta(seconds=_CALM_SECONDS)
                    if await self._overdue(tenant, soon):
                        is_calm = False
                        await self._reject_overdue(tenant, handled_until)
                except (Refusal, *BUS_ERRORS):
                    is_calm = False

    async def tidy_forever(self) -> None:
        """Forgets old attempts. A `jti` is one in all tenants, so the longest backlog counts."""
        while self._rules.authority:
            with contextlib.suppress(Refusal, *BUS_ERRORS):
                tenants = self._settings.served_tenants
                handled = [await streams.handled_until(self._bus, each) for each in tenants]
                await reservations.tidy(self._db, min(handled))
            await asyncio.sleep(_TIDY_SECONDS)

    async def _overdue(self, tenant: str, at: datetime) -> list[Any]:
        """The early commands that will have waited for `command_gap_seconds` by then."""
        before = at - timedelta(seconds=self._settings.command_gap_seconds)
        values = {"tenant": tenant, "before": before, "limit": _EARLY_AT_ONCE}
        return await self._db.run("read.overdue_commands", values)

    async def _reject_overdue(self, tenant: str, handled_until: datetime) -> None:
        while rows := await self._overdue(tenant, handled_until):
            keys = [SessionKey(tenant, row[0]) for row in rows]
            retries = (
                self._apply_early(key, row[1:], True) for key, row in zip(keys, rows, strict=True)
            )
            for key, result in dict(zip(keys, await asyncio.gather(*retries), strict=True)).items():
                await self._apply_due(key, result.next_number)


@contextlib.asynccontextmanager
async def _in_progress(message: Msg) -> AsyncIterator[None]:
    """Keeps JetStream from giving the frame to another binder while this one works on it."""

    async def report_progress() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            with contextlib.suppress(*BUS_ERRORS):
                await message.in_progress()

    task = asyncio.create_task(report_progress())
    try:
        yield
    finally:
        task.cancel()
