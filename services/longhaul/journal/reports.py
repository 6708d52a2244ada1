"""Commits a worker's batch, once, if the worker still holds the session."""

import asyncio
from functools import partial

from nats.aio.msg import Msg

from longhaul import tracing
from longhaul.client.payloads import Payloads
from longhaul.core import views
from longhaul.log.draft import Draft
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import Payload
from longhaul_contracts.subjects import SessionKey


async def record(writer: Writer, payloads: Payloads, message: Msg) -> work.Orders:
    try:
        batch, reports = work.decode_batch(message.data)
    except (ValueError, KeyError) as error:
        raise Refusal(Code.INVALID_FRAME, f"batch: cannot be read: {error}") from None
    with tracing.continuing(work.REPORT, tracing.header(message.headers)):
        size = len(message.data)
        for index, report in enumerate(reports):
            if isinstance(report, work.Uploaded):
                reports[index] = await _download(payloads, batch.session, report)
        orders = await writer.change(batch.session, partial(_record, batch, reports), size=size)
    if not orders:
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


def _record(batch: work.Batch, reports: list[Payload], draft: Draft) -> work.Orders | None:
    if not _holds(draft, batch):
        return None
    if batch.number == draft.batch + 1:
        draft.batch = batch.number
        for report in reports:
            if draft.lease:
                draft.apply(report)
    if not draft.lease:
        return None
    return views.orders(draft.state, draft.batch, draft.now_ms, draft.credentials_version)
