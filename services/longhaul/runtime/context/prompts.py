"""Reads a prompt from the log, in the form that an agent is given."""

from longhaul.core.session import notes
from longhaul.extensions.agents import Prompt
from longhaul.runtime.journal_client import JournalClient
from longhaul_contracts import events, work
from longhaul_contracts.commands import SendPrompt, User


async def command(
    journal: JournalClient, order: work.PromptOrder | None
) -> tuple[SendPrompt, str | None]:
    """Also gives the trace that the prompt was sent in. A turn with no prompt has an empty one."""
    if not order:
        return SendPrompt.model_construct(mode="queue", prompt="", attachments=[]), None
    received, traceparent = await journal.log.event(order.seq)
    assert isinstance(received, events.CommandReceived)
    body = received.body
    assert isinstance(body, SendPrompt)
    return body, traceparent


def for_agent(order: work.PromptOrder | None, body: SendPrompt) -> Prompt:
    command_id = order.command_id if order else ""
    return Prompt(command_id, body.prompt, _speaker(body.user), output_schema=body.output_schema)


async def steer(journal: JournalClient, order: work.PromptOrder) -> Prompt | None:
    """None for one that needs a turn of its own, for its files, `extensions` or schema."""
    body, _ = await command(journal, order)
    needs_turn = (
        body.attachments or body.context_files or body.extensions or body.output_schema is not None
    )
    return None if needs_turn else for_agent(order, body)


def _speaker(user: User | None) -> str | None:
    # As JSON, a name cannot pass for anything but a name.
    return f"[From {notes.quoted(facts)}]" if (facts := notes.speaker(user)) else None
