"""`longhaul approvals`: all that waits for a person, in full."""

import shlex

from rich.console import Console

from longhaul.cli import connecting
from longhaul.cli.sessions import read_labels
from longhaul.cli.terminal import print_json, visible_line
from longhaul.cli.transcript import Transcript
from longhaul.client import Client
from longhaul.settings import Settings
from longhaul_contracts.reports import Approval


async def main(settings: Settings, session_id: str | None, labels: list[str], as_json: bool) -> int:
    wanted, view, any_open = read_labels(labels), Transcript(Console()), False
    async with connecting.connect(settings) as client:
        with connecting.known(session_id):
            async for listed in client.approvals(session_id=session_id, labels=wanted):
                approval = await whole(client, listed)
                if as_json:
                    print_json(approval.model_dump(exclude_none=True))
                    continue
                any_open = True
                introduce(view, approval)
                show(view, approval)
                view.note("")
    if not as_json:
        advice = "Decide with `longhaul approve`, `deny` or `answer`, then ID and REQUEST."
        view.note(advice if any_open else "Nothing waits for a person.", "dim")
    return 0


async def whole(client: Client, approval: Approval) -> Approval:
    if not approval.overflow:
        return approval
    request = await (await client.attach(approval.session_id)).whole(approval)
    return approval.model_copy(update={**dict(request), "overflow": None})


def introduce(view: Transcript, approval: Approval) -> None:
    expiry = f" · expires {approval.expires_at}" if approval.expires_at else ""
    names = visible_line(shlex.join([approval.session_id, approval.request_id]))
    view.note(f"{names} · asked {approval.asked_at}{expiry}", "bold")
    if approval.reason:
        view.note(visible_line(approval.reason), "dim")


def show(view: Transcript, approval: Approval) -> None:
    if approval.tool:
        view.permission(approval.tool, approval.places)
        return
    for question in approval.questions:
        view.question(question)
