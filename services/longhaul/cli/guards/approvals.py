"""`longhaul approvals`: lists the permission requests and questions that wait for a person."""

import shlex
from collections.abc import AsyncIterator

from rich.console import Console

from longhaul.cli import installations
from longhaul.cli.flags import read_edge, read_labels
from longhaul.cli.terminal import print_json, visible_line
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, edges
from longhaul.settings import Settings
from longhaul_contracts.edges import EdgeApproval, EdgeApprovalsQuery
from longhaul_contracts.reports import Approval


async def main(
    settings: Settings,
    session_id: str | None,
    labels: list[str],
    as_json: bool,
    edge: str | None = None,
) -> int:
    wanted, view, any_open = read_labels(labels), Transcript(Console()), False
    async with installations.connect(settings) as client:
        with installations.explain_unknown_session(session_id):
            async for approval in _waiting(client, session_id, wanted, edge, as_json):
                if as_json:
                    print_json(approval.model_dump(exclude_none=True))
                    continue
                any_open = True
                show_heading(view, approval)
                show(view, approval)
                view.note("")
    if not as_json:
        advice = (
            "Decide with `longhaul approve`, `deny` or `answer`, then what stands before the ·."
        )
        view.note(advice if any_open else "Nothing waits for a person.", "dim")
    return 0


async def _waiting(
    client: Client, session_id: str | None, labels: dict[str, str], edge: str | None, as_json: bool
) -> AsyncIterator[Approval]:
    """A program gets edges' only if it asks: it might take their ids for those of local ones."""
    if edge is None:
        async for listed in client.approvals(session_id=session_id, labels=labels):
            yield await whole(client, listed)
    if edge is not None or not (as_json or session_id):
        query = EdgeApprovalsQuery(
            edge=read_edge(edge), session_id=session_id, labels=labels or None
        )
        for approval in await edges.approvals(client, query):
            yield approval


async def whole(client: Client, approval: Approval) -> Approval:
    if not approval.overflow:
        return approval
    request = await (await client.attach(approval.session_id)).whole(approval)
    return approval.model_copy(update={**dict(request), "overflow": None})


def show_heading(view: Transcript, approval: Approval) -> None:
    expiry = f" · expires {approval.expires_at}" if approval.expires_at else ""
    where = ["--edge", approval.edge] if isinstance(approval, EdgeApproval) else []
    names = visible_line(shlex.join([*where, approval.session_id, approval.request_id]))
    view.note(f"{names} · asked {approval.asked_at}{expiry}", "bold")
    if approval.reason:
        view.note(visible_line(approval.reason), "dim")
    if isinstance(approval, EdgeApproval):
        view.note(f"The edge last reported at {approval.seen_at}.", "dim")
        if approval.overflow:
            view.note("It is not whole here, so only its edge can allow it.", "yellow")
        if approval.answer:
            why = f": {visible_line(approval.detail)}" if approval.detail else "."
            view.note(f"An answer given here is {approval.status}{why}", "yellow")


def show(view: Transcript, approval: Approval) -> None:
    if approval.tool:
        view.permission(approval.tool, approval.places)
        return
    for question in approval.questions:
        view.question(question)
