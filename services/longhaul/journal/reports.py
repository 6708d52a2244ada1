"""Commits a worker's batch, once, if the worker still holds the session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from nats.aio.msg import Msg

from longhaul.bus.connection import Encoded
from longhaul.core.guards import budgets
from longhaul.core.session import views
from longhaul.core.session.decide import SharedSpending
from longhaul.core.session.tally import Tally
from longhaul.journal.operator_rules import OperatorRules
from longhaul.log import quarantine, usage_ledger
from longhaul.log.database import Database
from longhaul.log.unit_of_work import UnitOfWork
from longhaul.log.writer import Writer
from longhaul.observability import tracing
from longhaul.transport.payloads import Payloads
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import GuardsConfigured, Scope, UsageReported
from longhaul_contracts.subjects import SessionKey

_CHECKED = work.Tick | work.CallProposed | UsageReported
# The uploaded reports that one journal holds at a time. Further batches wait their turn.
_DOWNLOADED_BYTES = 2 * work.REPORT_BYTES
_TOGETHER_SECONDS = 0.5


@dataclass(frozen=True)
class _Unsettled:
    """The batch cannot be decided without knowing what other sessions have spent."""

    group_hash: str
    now_ms: int


class Reports:
    def __init__(
        self, db: Database, writer: Writer, payloads: Payloads, rules: OperatorRules
    ) -> None:
        self._db = db
        self._writer = writer
        self._payloads = payloads
        self._rules = rules
        self._downloaded_bytes = 0
        self._has_room = asyncio.Event()

    async def record(self, message: Msg) -> Encoded:
        """A batch that is slow to commit is told to come again, so it holds up no other."""
        batches = message.data.split(work.BATCH_SEPARATOR)
        if len(batches) == 1:
            return (await self._record(message.data)).encode(), None
        tasks = [asyncio.create_task(self._answer(each)) for each in batches]
        try:
            await asyncio.wait(tasks, timeout=_TOGETHER_SECONDS)
            return b"\n".join(each.result() if each.done() else b"" for each in tasks), None
        finally:
            for each in tasks:
                each.cancel()

    async def _answer(self, data: bytes) -> bytes:
        try:
            return (await self._record(data)).encode()
        except Exception:  # It comes again by itself, and is then told why.
            return b""

    async def _record(self, data: bytes) -> work.Orders:
        try:
            batch, reports = work.decode_batch(data)
        except (ValueError, KeyError) as error:
            raise _unreadable(error) from None
        uploaded = sum(each.stored.byte_size for each in reports if isinstance(each, work.Uploaded))
        if uploaded > work.REPORT_BYTES:
            raise Refusal(Code.FRAME_TOO_LARGE, f"batch: is over {work.REPORT_BYTES:,} bytes")
        with tracing.continuing(work.REPORT, batch.traceparent), quarantine.fencing():
            async with contextlib.AsyncExitStack() as stack:
                if uploaded:
                    await stack.enter_async_context(self._room_for(uploaded))
                    reports = [await self._whole(batch.session, each) for each in reports]
                if _is_last_resort(reports):
                    essential = quarantine.essential(self._db, batch.session, "serving its worker")
                    await stack.enter_async_context(essential)
                orders = await self._commit(batch, reports, len(data) + uploaded)
        if not isinstance(orders, work.Orders):
            raise Refusal(Code.FENCED, "The session is no longer this worker's.")
        return orders

    async def _commit(
        self, batch: work.Batch, reports: list[work.Report], size: int
    ) -> work.Orders | _Unsettled | None:
        key = batch.session
        change = partial(_record, batch, reports, self._rules.get(key.tenant))
        orders = await self._writer.change(key, partial(change, None), size=size, is_report=True)
        if isinstance(orders, _Unsettled):
            shared = await usage_ledger.shared(
                self._db, key.tenant, orders.group_hash, orders.now_ms
            )
            orders = await self._writer.change(
                key, partial(change, shared), size=size, is_report=True
            )
        return orders

    @contextlib.asynccontextmanager
    async def _room_for(self, size: int) -> AsyncIterator[None]:
        while self._downloaded_bytes + size > _DOWNLOADED_BYTES:
            self._has_room.clear()
            await self._has_room.wait()
        self._downloaded_bytes += size
        try:
            yield
        finally:
            self._downloaded_bytes -= size
            self._has_room.set()

    async def _whole(self, session: SessionKey, report: work.Report) -> work.Report:
        if not isinstance(report, work.Uploaded):
            return report
        data = await self._payloads.get(session, report.stored)
        try:
            return await asyncio.to_thread(work.decode_report, report.report_type, data)
        except (ValueError, KeyError) as error:
            raise _unreadable(error) from None


def _unreadable(error: Exception) -> Refusal:
    return Refusal(Code.INVALID_FRAME, f"batch: cannot be read: {error}")


def _is_last_resort(reports: list[work.Report]) -> bool:
    """It only asks for orders, or gives the session up. Refused, a worker could only try again."""
    match reports:
        case [] | [work.Released()] | [work.TurnEnded(), work.Released()]:
            return True
    return False


def _holds(unit: UnitOfWork, batch: work.Batch) -> bool:
    """The fence: the log takes nothing from an older generation."""
    unnumbered = batch.generation is None and batch.number == 0
    return unit.lease == batch.lease and (unnumbered or batch.generation == unit.state.generation)


def _record(
    batch: work.Batch,
    reports: list[work.Report],
    rules: GuardsConfigured | None,
    shared: dict[Scope, Tally] | None,
    unit: UnitOfWork,
) -> work.Orders | _Unsettled | None:
    if not _holds(unit, batch):
        return None
    if rules:
        unit.apply(rules)
    if batch.number == unit.batch + 1:
        unsettled = shared is None and budgets.is_shared(unit.state)
        if unsettled and any(isinstance(each, _CHECKED) for each in reports):
            return _Unsettled(usage_ledger.group_hash(unit.state), unit.now_ms)
        unit.batch = batch.number
        _apply(unit, reports, shared)
    if not unit.lease:
        return None
    return views.orders(unit.state, unit.batch, unit.now_ms, unit.credentials_version)


def _apply(unit: UnitOfWork, reports: list[work.Report], shared: dict[Scope, Tally] | None) -> None:
    counted = unit.state.charged

    def check(*, stepping: bool) -> None:
        if shared:
            more = unit.state.charged - counted
            unit.apply(SharedSpending({key: shared[key] + more for key in shared}, stepping))

    for report in reports:
        if not unit.lease:
            return
        if isinstance(report, work.CallProposed) and not report.running:
            check(stepping=True)
        unit.apply(report)
        if shared and isinstance(report, _CHECKED):
            check(stepping=False)
    if unit.state.budget or unit.state.rules:  # Messages alone would let its time run unseen.
        unit.apply(work.Tick())
