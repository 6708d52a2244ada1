"""`longhaul sessions`: where each session stands. The listings of one session build on it."""

from collections.abc import Sequence
from typing import get_args

from rich.console import Console
from rich.table import Table
from rich.text import Text

from longhaul.cli import connecting, exits
from longhaul.cli.terminal import one_line, print_json
from longhaul.client import edges
from longhaul.settings import Settings
from longhaul_contracts import limits
from longhaul_contracts.edges import EdgeSession, EdgeSessionsQuery
from longhaul_contracts.events import SessionState
from longhaul_contracts.requests import SessionSummary

# --json has longer ids in full.
_ID_CHARS = 64
_STATES: dict[str, SessionState] = {name: name for name in get_args(SessionState)}


async def main(
    settings: Settings,
    state: str | None,
    labels: list[str],
    limit: int,
    as_json: bool,
    edge: str | None = None,
) -> int:
    if state and state.lower() not in _STATES:
        raise exits.Failure(f"--state must be one of: {', '.join(_STATES)}.", exits.USAGE)
    in_state, wanted = _STATES[state.lower()] if state else None, read_labels(labels)
    found: list[SessionSummary] = []
    async with connecting.connect(settings) as client:
        listed = client.sessions(state=in_state, labels=wanted)
        if edge is not None:
            query = EdgeSessionsQuery(edge=read_edge(edge), state=in_state, labels=wanted or None)
            listed = edges.sessions(client, query)
        async for summary in listed:
            found.append(summary)
            if len(found) == limit:
                break
    if as_json:
        for summary in found:
            print_json(summary.model_dump(exclude_none=True))
    else:
        where = [] if edge is None else ["EDGE"]
        headings = (*where, "SESSION", "STATE", "AGENT", "TURNS", "COST", "UPDATED")
        hint = "" if edge is None else " `longhaul edge list` shows the edges that have reported."
        print_table(headings, [_row(each) for each in found], f"No sessions.{hint}")
    return 0


def read_edge(flag: str | None) -> str | None:
    """None for every edge."""
    return None if flag == "*" else flag


def read_labels(flags: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for flag in flags:
        flag.encode()  # Raises for an argument that is not UTF-8.
        name, equals, value = flag.partition("=")
        if not (name.strip() and equals):
            raise exits.Failure(f"--label takes NAME=VALUE, not {flag!r}.", exits.USAGE)
        if labels.setdefault(name, value) != value:
            why = f"--label gives {name!r} two values, and a session must match every label."
            raise exits.Failure(why, exits.USAGE)
    return labels


def _row(each: SessionSummary) -> tuple[str, ...]:
    cost = "unknown" if each.usage.usd is None else f"${each.usage.usd:.4f}"
    shown = one_line(each.session_id, _ID_CHARS)
    state = f"{each.state}, blocked ({each.blocked.guard})" if each.blocked else each.state
    where = [each.edge] if isinstance(each, EdgeSession) else []
    state, provider = one_line(state, _ID_CHARS), one_line(each.provider, _ID_CHARS)
    return *where, shown, state, provider, str(each.turns), cost, each.updated_at


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    if not rows:
        print(if_empty)
        return
    table = Table(box=None, pad_edge=False)
    for name in headings:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    console.width = console.width if console.is_terminal else 2 * limits.ID_CHARS
    for line in console.render_lines(table, pad=False):
        shown = Text.assemble(*((each.text, each.style or "") for each in line))
        shown.rstrip()
        console.print(shown)
