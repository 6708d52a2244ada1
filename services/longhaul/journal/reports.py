"""Commits a worker's batch, once, if the worker still holds the session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from nats.aio.msg import Msg

from longhaul import tracing
from longhaul.client.payloads import Payloads
from longhaul.core import views
from longhaul.core.decide import SharedSpending
from longhaul.core.guards import budgets
from longhaul.core.tally import Tally
from longhaul.journal.rules import Rules
from longhaul.log import damage, ledger
from longhaul.log.database import Database
from longhaul.log.draft import Draft
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import GuardsConfigured, Payload, Scope, UsageReported
from longhaul_contracts.subjects import SessionKey

_CHECKED = work.Tick | work.CallProposed | UsageReported
# The uploaded reports that one journal holds at a time. Further batches wait their turn.
_DOWNLOADED_BYTES = 2 * work.REPORT_BYTES


@dataclass(frozen=True)
class _Unsettled:
    """The batch cannot be decided without knowing what other sessions have spent."""

    group_hash: str
    now_ms: int


class Reports:
    def __init__(self, db: Database, writer: Writer, payloads: Payloads, rules: Rules) -> None:
        self._db = db
        self._writer = writer
        self._payloads = payloads
        self._rules = rules
        self._downloaded_bytes = 0
        self._has_room = asyncio.Event()

    async def record(self, message: Msg) -> work.Orders:
        try:
            batch, reports = work.decode_batch(message.data)
        except (ValueError, KeyError) as error:
            raise _unreadable(error) from None
        uploaded = sum(each.stored.byte_size for each in reports if isinstance(each, work.Uploaded))
        if uploaded > work.REPORT_BYTES:
            raise Refusal(Code.FRAME_TOO_LARGE, f"batch: is over {work.REPORT_BYTES:,} bytes")
        with tracing.continuing(work.REPORT, tracing.header(message.headers)), damage.fencing():
            async with contextlib.AsyncExitStack() as stack:
                if uploaded:
                    await stack.enter_async_context(self._room_for(uploaded))
                    reports = [await self._whole(batch.session, each) for each in reports]
                if _is_last_resort(reports):
                    essential = damage.essential(self._db, batch.session, "serving its worker")
                    await stack.enter_async_context(essential)
                orders = await self._commit(batch, reports, len(message.data) + uploaded)
        if not isinstance(orders, work.Orders):
            raise Refusal(Code.FENCED, "The session is no longer this worker's.")
        return orders

    async def _commit(
        self, batch: work.Batch, reports: list[Payload], size: int
    ) -> work.Orders | _Unsettled | None:
        key = batch.session
        change = partial(_record, batch, reports, self._rules.get(key.tenant))
        orders = await self._writer.change(key, partial(change, None), size=size)
        if isinstance(orders, _Unsettled):
            shared = await ledger.shared(self._db, key.tenant, orders.group_hash, orders.now_ms)
            orders = await self._writer.change(key, partial(change, shared), size=size)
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

    async def _whole(self, session: SessionKey, report: Payload) -> Payload:
        if not isinstance(report, work.Uploaded):
            return report
        data = await self._payloads.get(session, report.stored)
        try:
            return await asyncio.to_thread(work.decode_report, report.report_type, data)
        except (ValueError, KeyError) as error:
            raise _unreadable(error) from None


def _unreadable(error: Exception) -> Refusal:
    return Refusal(Code.INVALID_FRAME, f"batch: cannot be read: {error}")


def _is_last_resort(reports: list[Payload]) -> bool:
    """It only asks for orders, or gives the session up. Refused, a worker could only try again."""
    match reports:
        case [] | [work.Released()] | [work.TurnEnded(), work.Released()]:
            return True
    return False


def _holds(draft: Draft, batch: work.Batch) -> bool:
    """The fence: the log takes nothing from an older generation."""
    unnumbered = batch.generation is None and batch.number == 0
    return draft.lease == batch.lease and (unnumbered or batch.generation == draft.state.generation)


def _record(
    batch: work.Batch,
    reports: list[Payload],
    rules: GuardsConfigured | None,
    shared: dict[Scope, Tally] | None,
    draft: Draft,
) -> work.Orders | _Unsettled | None:
    if not _holds(draft, batch):
        return None
    if rules:
        draft.apply(rules)
    if batch.number == draft.batch + 1:
        unsettled = shared is None and budgets.is_shared(draft.state)
        if unsettled and any(isinstance(each, _CHECKED) for each in reports):
            return _Unsettled(ledger.group_hash(draft.state), draft.now_ms)
        draft.batch = batch.number
        _apply(draft, reports, shared)
    if not draft.lease:
        return None
    return views.orders(draft.state, draft.batch, draft.now_ms, draft.credentials_version)


def _apply(draft: Draft, reports: list[Payload], shared: dict[Scope, Tally] | None) -> None:
    counted = draft.state.charged

    def check(*, stepping: bool) -> None:
        if shared:
            more = draft.state.charged - counted
            draft.apply(SharedSpending({key: shared[key] + more for key in shared}, stepping))

    for report in reports:
        if not draft.lease:
            return
        if isinstance(report, work.CallProposed) and not report.running:
            check(stepping=True)
        draft.apply(report)
        if shared and isinstance(report, _CHECKED):
            check(stepping=False)
    if draft.state.budget or draft.state.rules:  # Messages alone would let its time run unseen.
        draft.apply(work.Tick())
