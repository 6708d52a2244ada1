"""`longhaul sessions`: where each session stands."""

from typing import get_args

from rich.console import Console
from rich.table import Table
from rich.text import Text

from longhaul.cli import connecting, exits
from longhaul.cli.terminal import one_line, print_json
from longhaul.settings import Settings
from longhaul_contracts import limits
from longhaul_contracts.events import SessionState
from longhaul_contracts.requests import SessionSummary

# --json has longer ids in full.
_ID_CHARS = 64
_STATES: dict[str, SessionState] = {name: name for name in get_args(SessionState)}


async def main(
    settings: Settings, state: str | None, labels: list[str], limit: int, as_json: bool
) -> int:
    if state and state.lower() not in _STATES:
        raise exits.Failure(f"--state must be one of: {', '.join(_STATES)}.", exits.USAGE)
    found: list[SessionSummary] = []
    async with connecting.connect(settings) as client:
        async for summary in client.sessions(state=_STATES[state.lower()] if state else None):
            found.append(summary)
            if len(found) == limit:
                break
    if as_json:
        for summary in found:
            print_json(summary.model_dump(exclude_none=True))
    elif found:
        console = Console()
        console.width = console.width if console.is_terminal else 2 * limits.ID_CHARS
        for line in console.render_lines(_table(found), pad=False):
            shown = Text.assemble(*((each.text, each.style or "") for each in line))
            shown.rstrip()
            console.print(shown)
    else:
        print("No sessions.")
    return 0


def _table(found: list[SessionSummary]) -> Table:
    table = Table(box=None, pad_edge=False)
    for name in ("SESSION", "STATE", "AGENT", "TURNS", "COST", "UPDATED"):
        table.add_column(name, overflow="fold")
    for each in found:
        cost = "unknown" if each.usage.usd is None else f"${each.usage.usd:.4f}"
        shown = Text(one_line(each.session_id, _ID_CHARS))
        table.add_row(shown, each.state, each.provider, str(each.turns), cost, each.updated_at)
    return table
