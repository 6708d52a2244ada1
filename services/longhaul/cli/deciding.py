"""`longhaul approve`, `deny` and `answer`: settle one request."""

import time

from rich.console import Console

from longhaul.cli import approvals, connecting
from longhaul.cli.answering import Asker, os_user
from longhaul.cli.exits import USAGE, Failure
from longhaul.cli.transcript import Transcript
from longhaul.client import Refusal, Session
from longhaul.settings import Settings
from longhaul_contracts import limits, transcripts
from longhaul_contracts.commands import Decision
from longhaul_contracts.errors import Code
from longhaul_contracts.model import epoch_ms
from longhaul_contracts.reports import Approval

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
) -> int:
    """Without a `decision`, it asks for the answer."""
    (note or "").encode()  # Raises for an argument that is not UTF-8.
    view = Transcript(Console())
    async with connecting.connect(settings) as client:
        with connecting.known(session_id):
            session = await client.attach(session_id)
        waiting = [each async for each in client.approvals(session_id=session_id)]
        approval = await approvals.whole(client, await _chosen(session, waiting, request_id))
        answers = await put(view, approval, decision)
        try:
            await session.answer(approval.request_id, answers, note=note, user=os_user())
        except Refusal as refusal:
            if refusal.code != Code.ALREADY_ANSWERED:
                raise
            raise Failure(await _fate(session, approval.request_id)) from None
    confirm(view, approval, answers)
    return 0


async def put(
    view: Transcript, approval: Approval, decision: Decision | None
) -> dict[str, list[str]]:
    """Shows the request, and gives its answers."""
    if decision and not approval.tool:
        raise Failure(f"{approval.request_id} is a question. Use `longhaul answer`.", USAGE)
    approvals.introduce(view, approval)
    if not decision:
        return await Asker(view).ask(approval)
    approvals.show(view, approval)
    return {"decision": [decision]}


def confirm(view: Transcript, approval: Approval, answers: dict[str, list[str]]) -> None:
    done, user = _DONE[answers["decision"][0]] if approval.tool else "Answered", os_user()
    view.note(f"{done}{f' ({user.name})' if user else ''}.", "yellow")


async def _chosen(session: Session, waiting: list[Approval], request_id: str | None) -> Approval:
    match [each for each in waiting if request_id in (None, each.request_id)]:
        case [only]:
            return only
        case [] if request_id is not None:
            raise Failure(await _fate(session, request_id))
        case []:
            raise Failure(f"Session {session.id!r} has no open request.")
    names = ", ".join(each.request_id for each in waiting)
    why = f"Session {session.id!r} has several open requests. Name one: {names}."
    raise Failure(why, USAGE)


async def _fate(session: Session, request_id: str) -> str:
    """Why a request cannot be answered."""
    if not (request := await _find(session, request_id)):
        return f"Session {session.id!r} has no request {request_id!r}. See `longhaul approvals`."
    ended = request.resolution
    if ended and ended.outcome != "expired":
        who = f" by {ended.user.name!r}" if ended.user else ""
        return f"{request_id} was already {ended.outcome}{who}, at {ended.occurred_at}."
    if request.expires_at and (ended or epoch_ms(request.expires_at) <= 1000 * time.time()):
        return f"{request_id} expired at {request.expires_at}."
    return f"{request_id} has only just been asked, or is expiring. See `longhaul approvals`."


async def _find(session: Session, request_id: str) -> transcripts.RequestMessage | None:
    cursor = None
    while True:
        page = await session.transcript(limit=limits.MESSAGES_PER_PAGE, before=cursor)
        for message in page.messages:
            if isinstance(message, transcripts.RequestMessage) and message.request_id == request_id:
                return message
        if not (cursor := page.cursor):
            return None
