"""Reads a prompt from the log, in the form that an agent is given."""

import json

from longhaul.runtime.agent import Prompt
from longhaul.runtime.reporter import Reporter
from longhaul_contracts import commands, events, work


async def read(reporter: Reporter, order: work.PromptOrder) -> tuple[Prompt, str | None]:
    """Also gives the trace that the prompt was sent in."""
    received, traceparent = await reporter.event(order.seq)
    assert isinstance(received, events.CommandReceived)
    body = received.body
    assert isinstance(body, commands.SendPrompt)
    return Prompt(order.command_id, body.prompt, _speaker(body.user)), traceparent


def _speaker(user: commands.User | None) -> str | None:
    if not user:
        return None
    mention = getattr(user.sender_context, "mention", None)
    facts = {"name": user.name, "email": user.email, "slack": mention}
    # As JSON, a name cannot pass for anything but a name.
    quoted = json.dumps({key: value for key, value in facts.items() if value}, ensure_ascii=False)
    return f"[From {quoted}]"
