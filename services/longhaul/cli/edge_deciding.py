"""`longhaul approve`, `deny` and `answer` with `--edge`: settle one of an edge's requests."""

import uuid

from rich.console import Console

from longhaul.cli import connecting, deciding
from longhaul.cli.answering import os_user
from longhaul.cli.exits import USAGE, Failure
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, edges
from longhaul.settings import Settings
from longhaul_contracts.commands import Decision, RespondUserInput
from longhaul_contracts.edges import Decide, EdgeApproval, EdgeApprovalsQuery

_VERDICT_SECONDS = 10


async def main(
    settings: Settings,
    edge: str,
    session_id: str,
    request_id: str | None,
    decision: Decision | None,
    note: str | None,
) -> int:
    (note or "").encode()  # Raises for an argument that is not UTF-8.
    view = Transcript(Console())
    async with connecting.connect(settings) as client:
        approval = await _chosen(client, edge, session_id, request_id)
        if approval.status not in ("open", "refused"):
            raise Failure(_fate(approval))
        answers = await deciding.put(view, approval, decision)
        answer = RespondUserInput(
            request_id=approval.request_id, answers=answers, note=note, user=os_user()
        )
        given = Decide(
            edge=edge, decision_id=uuid.uuid4().hex, session_id=session_id, answer=answer
        )
        stored = await client.queries.ask("edge-decide", given, EdgeApproval)
        settled = await edges.verdict(client, stored, _VERDICT_SECONDS)
    if settled.status == "pending":
        view.note(f"Stored. {edge} will pick it up when it next reports.", "yellow")
    elif settled.status == "applied":
        deciding.confirm(view, approval, answers)
    else:
        raise Failure(f"{edge} did not take the answer. {settled.detail or ''}")
    return 0


async def _chosen(
    client: Client, edge: str, session_id: str, request_id: str | None
) -> EdgeApproval:
    if request_id is not None:
        return await edges.approval(client, edge, session_id, request_id)
    waiting = await edges.approvals(client, EdgeApprovalsQuery(edge=edge, session_id=session_id))
    if not waiting:
        raise Failure(f"{edge} has reported no open request of a session {session_id!r}.")
    if len(waiting) > 1:
        names = ", ".join(each.request_id for each in waiting)
        why = f"Session {session_id!r} has several open requests. Name one: {names}."
        raise Failure(why, USAGE)
    return waiting[0]


def _fate(approval: EdgeApproval) -> str:
    if not approval.answer or approval.status == "too-late":
        return f"{approval.request_id} was settled at {approval.edge}."
    who = f" by {approval.answer.user.name!r}" if approval.answer.user else ""
    return (
        f"{approval.request_id} was already answered here{who}. That answer is {approval.status}."
    )
