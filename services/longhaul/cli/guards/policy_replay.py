"""`longhaul policy check --session`: what a policy would have changed in a session's calls."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict

from longhaul.cli import installations
from longhaul.cli.terminal import one_line, print_json
from longhaul.client import Session
from longhaul.core.policy import judge
from longhaul.settings import Settings
from longhaul_contracts import events
from longhaul_contracts.bootstrap import Policy

_CHANGED = 3
_INPUT_CHARS = 100
_REASON_CHARS = 400

Call = tuple[int, events.ToolUse, events.Places | None]


async def replay(
    settings: Settings, session_id: str, revised: Callable[[Policy], Policy], as_json: bool
) -> int:
    """Each call is judged twice: by the policies that the log says held then, and by the new."""
    own = new = Policy()
    operator: Policy | None = None
    calls = changes = 0
    async with installations.attached(settings, session_id) as session:
        async for logged in _logged(session):
            if isinstance(logged, events.SessionBound):
                own = logged.body.policy or Policy()
                new = revised(own)
            elif isinstance(logged, events.GuardsConfigured):
                operator = logged.policy
            else:
                seq, tool, places = logged
                was = judge(own, tool, operator, places)
                now = judge(new, tool, settings.policy, places)
                calls += 1
                if was.action == now.action:
                    continue
                changes += 1
                if as_json:
                    both = {"was": asdict(was), "now": asdict(now)}
                    print_json({"seq": seq, "tool": tool.model_dump(), **both})
                    continue
                call = f"{tool.name} {json.dumps(tool.input, ensure_ascii=False)}"
                print(f"{seq:>5}  {was.action} -> {now.action}  {one_line(call, _INPUT_CHARS)}")
                print(f"       {one_line(now.reason, _REASON_CHARS)}")
    if not as_json:
        print(f"{changes} of {calls} calls would be decided differently.")
    return _CHANGED if changes else 0


async def _logged(
    session: Session,
) -> AsyncIterator[events.SessionBound | events.GuardsConfigured | Call]:
    """The policies, and each call once: a call that asked is not given again when it starts."""
    wanted = events.SessionBound | events.GuardsConfigured | events.ToolStarted
    async for event in session.history():
        if not isinstance(event.payload, wanted | events.InputRequested):
            continue
        match payload := await session.whole(event):
            case events.SessionBound() | events.GuardsConfigured():
                yield payload
            case events.InputRequested(tool=events.ToolUse() as tool):
                yield event.seq, tool, payload.places
            case events.ToolStarted(request_id=None) if not payload.unheld:
                tool = events.ToolUse(name=payload.name, kind=payload.kind, input=payload.input)
                yield event.seq, tool, payload.places
