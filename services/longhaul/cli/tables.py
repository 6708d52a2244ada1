"""Prints rows as a table, whose cells stay text."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from longhaul_contracts import limits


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
