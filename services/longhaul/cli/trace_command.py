"""`longhaul trace`, and its flags."""

from typing import Annotated

import typer
from typer import Option

from longhaul.cli.declaring import Data, Json, SessionId, execute

traces = typer.Typer(rich_markup_mode=None)


@traces.command()
def trace(
    session_id: SessionId,
    turn: Annotated[
        str | None, Option("--turn", metavar="ID", help="Only this turn, such as t2.")
    ] = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Find the trace of each of a session's turns."""
    execute("trace", data, session_id=session_id, turn_id=turn, as_json=as_json)
