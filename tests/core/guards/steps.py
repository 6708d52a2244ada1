"""Whole steps of an agent, for stories about the guards."""

from longhaul_contracts import commands, events, work
from tests.core.story import call, given, running, sent

DAY_MS = 86_400_000


def unattended(**settings):
    return given(*running(allow=["*"], **settings))


def step(session, command="ls", output="same", status="ok", changed=None, seconds=0):
    """What the guards made of one call, and `denied` if it did not run."""
    turn, call_id = session.state.turn.id, f"c{len(session.log)}"
    caused = session.when(call(call_id, command, turn))
    session.now_ms += round(1000 * seconds)
    end = events.ToolCompleted(
        turn_id=turn, tool_call_id=call_id, status=status, output=output, changed=changed
    )
    caused += session.when(end)
    denied = ["denied"] if f"tool.completed {call_id} denied" in caused else []
    return denied + [each for each in caused if not each.startswith("tool.")]


def spent(tokens, usd=None, turn="t1", model="m"):
    return events.UsageReported(
        turn_id=turn, model=model, input_tokens=tokens, output_tokens=0, usd=usd
    )


def over(turn="t1"):
    return work.TurnEnded.without_agent(turn).model_copy(update={"status": "completed"})


def reset(**budget):
    return sent(commands.ResetGuards.model_validate({"budget": budget or None}))


def operator(**rules):
    return events.GuardsConfigured.model_validate(rules)
