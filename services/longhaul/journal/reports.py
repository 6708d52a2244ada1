"""Commits a worker's batch, once, if the worker still holds the session."""

import asyncio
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
from longhaul.log import ledger
from longhaul.log.database import Database
from longhaul.log.draft import Draft
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import GuardsConfigured, Payload, Scope, UsageReported
from longhaul_contracts.subjects import SessionKey

_CHECKED = work.Tick | work.CallProposed | UsageReported


@dataclass(frozen=True)
class _Unsettled:
    """The batch cannot be decided without knowing what other sessions have spent."""

    group_hash: str
    now_ms: int


async def record(
    db: Database, writer: Writer, payloads: Payloads, rules: Rules, message: Msg
) -> work.Orders:
    try:
        batch, reports = work.decode_batch(message.data)
    except (ValueError, KeyError) as error:
        raise Refusal(Code.INVALID_FRAME, f"batch: cannot be read: {error}") from None
    with tracing.continuing(work.REPORT, tracing.header(message.headers)):
        size = len(message.data)
        for index, report in enumerate(reports):
            if isinstance(report, work.Uploaded):
                reports[index] = await _download(payloads, batch.session, report)
        key = batch.session
        change = partial(_record, batch, reports, rules.get(key.tenant))
        orders = await writer.change(key, partial(change, None), size=size)
        if isinstance(orders, _Unsettled):
            shared = await ledger.shared(db, key.tenant, orders.group_hash, orders.now_ms)
            orders = await writer.change(key, partial(change, shared), size=size)
    if not isinstance(orders, work.Orders):
        raise Refusal(Code.FENCED, "The session is no longer this worker's.")
    return orders


async def _download(payloads: Payloads, session: SessionKey, report: work.Uploaded) -> Payload:
    if report.stored.byte_size > work.REPORT_BYTES:
        raise Refusal(Code.FRAME_TOO_LARGE, f"batch: a report is over {work.REPORT_BYTES:,} bytes")
    data = await payloads.get(session, report.stored)
    return await asyncio.to_thread(work.decode_report, report.report_type, data)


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
