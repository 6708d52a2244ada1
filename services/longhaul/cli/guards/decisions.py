"""`longhaul approve`, `deny` and `answer`: answer one request, here or at an edge."""

import time
import uuid
from collections.abc import Sequence
from typing import TypeVar

from rich.console import Console

from longhaul.cli import installations
from longhaul.cli.approval_prompts import ApprovalPrompt, os_user
from longhaul.cli.exits import USAGE, Failure
from longhaul.cli.guards import approvals
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, Refusal, Session, edges
from longhaul.settings import Settings
from longhaul_contracts import limits, queries, transcripts
from longhaul_contracts.commands import Decision, RespondUserInput
from longhaul_contracts.edges import Decide, EdgeApproval, EdgeApprovalsQuery, EdgesQuery
from longhaul_contracts.errors import Code
from longhaul_contracts.model import epoch_ms
from longhaul_contracts.reports import Approval

A = TypeVar("A", bound=Approval)

_VERDICT_SECONDS = 10
_DONE = {
    "allow": "Allowed",
    "allow-always": "Allowed, now and whenever this session makes the same call",
    "deny": "Denied",
}


async def main(
    settings: Settings,
    session_id: str,
    request_id: str | None,
    decision: Decision | None,
    note: str | None,
    edge: str | None = None,
) -> int:
    """Without a `decision`, it asks for the answer."""
    (note or "").encode()  # Raises for an argument that is not UTF-8.
    view, user = Transcript(Console()), os_user()
    async with installations.connect(settings) as client:
        if edge is None:
            approval = await _find_here(client, session_id, request_id)
        else:
            approval = await _find_at_edge(client, edge, session_id, request_id)
        answers = await _collect_answers(view, approval, decision)
        answer = RespondUserInput(
            request_id=approval.request_id, answers=answers, note=note, user=user
        )
        if edge is None:
            await _send_here(client, session_id, answer)
        elif not await _send_to_edge(client, edge, session_id, answer):
            view.note(f"Stored. {edge} will pick it up when it next reports.", "yellow")
            return 0
    done = _DONE[answers["decision"][0]] if approval.tool else "Answered"
    view.note(f"{done}{f' ({user.name})' if user else ''}.", "yellow")
    return 0


async def _collect_answers(
    view: Transcript, approval: Approval, decision: Decision | None
) -> dict[str, list[str]]:
    """Shows the request, and gives its answers."""
    if decision and not approval.tool:
        raise Failure(f"{approval.request_id} is a question. Use `longhaul answer`.", USAGE)
    approvals.show_heading(view, approval)
    if not decision:
        return await ApprovalPrompt(view).ask(approval)
    approvals.show(view, approval)
    return {"decision": [decision]}


def _only(waiting: Sequence[A], session_id: str, if_none: str) -> A:
    if not waiting:
        raise Failure(if_none)
    if len(waiting) > 1:
        names = ", ".join(each.request_id for each in waiting)
        why = f"Session {session_id!r} has several open requests. Name one: {names}."
        raise Failure(why, USAGE)
    return waiting[0]


async def _find_here(client: Client, session_id: str, request_id: str | None) -> Approval:
    with installations.explain_unknown_session(session_id):
        session = await client.attach(session_id)
    listed = client.approvals(session_id=session_id)
    waiting = [each async for each in listed if request_id in (None, each.request_id)]
    if request_id is not None and not waiting:
        raise Failure(await _why_unanswerable(session, request_id))
    if_none = f"Session {session_id!r} has no open request."
    return await approvals.whole(client, _only(waiting, session_id, if_none))


async def _send_here(client: Client, session_id: str, answer: RespondUserInput) -> None:
    session = await client.attach(session_id)
    try:
        await session.send(answer)
    except Refusal as refusal:
        if refusal.code != Code.ALREADY_ANSWERED:
            raise
        raise Failure(await _why_unanswerable(session, answer.request_id)) from None


async def _find_at_edge(
    client: Client, edge: str, session_id: str, request_id: str | None
) -> EdgeApproval:
    reported = await client.queries.ask(queries.EDGES, EdgesQuery())
    if edge not in (each.name for each in reported.edges):
        raise Failure(f"No edge {edge!r} has reported here. `longhaul edge list` shows the edges.")
    if request_id is None:
        query = EdgeApprovalsQuery(edge=edge, session_id=session_id)
        if_none = f"{edge} has reported no open request of a session {session_id!r}."
        approval = _only(await edges.approvals(client, query), session_id, if_none)
    else:
        approval = await edges.approval(client, edge, session_id, request_id)
    if approval.status in ("open", "refused"):
        return approval
    if not approval.answer or approval.status == "too-late":
        raise Failure(f"{approval.request_id} was settled at {edge}.")
    who = f" by {approval.answer.user.name!r}" if approval.answer.user else ""
    why = f"was already answered here{who}. That answer is {approval.status}"
    raise Failure(f"{approval.request_id} {why}.")


async def _send_to_edge(
    client: Client, edge: str, session_id: str, answer: RespondUserInput
) -> bool:
    """False if the answer is stored, and the edge has not picked it up yet."""
    given = Decide(edge=edge, decision_id=uuid.uuid4().hex, session_id=session_id, answer=answer)
    stored = await client.queries.ask(queries.EDGE_DECIDE, given)
    settled = await edges.verdict(client, stored, _VERDICT_SECONDS)
    if settled.status not in ("pending", "applied"):
        raise Failure(f"{edge} did not take the answer. {settled.detail or ''}")
    return settled.status == "applied"


async def _why_unanswerable(session: Session, request_id: str) -> str:
    """Why a request cannot be answered."""
    if not (request := await _in_transcript(session, request_id)):
        return f"Session {session.id!r} has no request {request_id!r}. See `longhaul approvals`."
    ended = request.resolution
    if ended and ended.outcome != "expired":
        who = f" by {ended.user.name!r}" if ended.user else ""
        return f"{request_id} was already {ended.outcome}{who}, at {ended.occurred_at}."
    if request.expires_at and (ended or epoch_ms(request.expires_at) <= 1000 * time.time()):
        return f"{request_id} expired at {request.expires_at}."
    return f"{request_id} has only just been asked, or is expiring. See `longhaul approvals`."


async def _in_transcript(session: Session, request_id: str) -> transcripts.RequestMessage | None:
    cursor = None
    while True:
        page = await session.transcript(limit=limits.MESSAGES_PER_PAGE, before=cursor)
        for message in page.messages:
            if isinstance(message, transcripts.RequestMessage) and message.request_id == request_id:
                return message
        if not (cursor := page.cursor):
            return None
