"""The commands under `longhaul token`, and their flags."""

from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.declaring import Data, Json, execute

token = typer.Typer(
    help="Manage the HTTP gateway's tokens.", no_args_is_help=True, rich_markup_mode=None
)

Name = Annotated[str, Argument(help="Whose it is. Approvals are logged under this name.")]


@token.command()
def create(
    name: Name,
    scope: Annotated[
        list[str] | None,
        Option(
            "--scope",
            help="read, write, approve, delete or edge. Repeatable. [default: read and write]",
        ),
    ] = None,
    days: Annotated[
        int | None, Option(min=1, max=36_500, metavar="N", help="Expire after this many.")
    ] = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Print a new token, once: only its hash is kept."""
    execute("token", data, action="create", name=name, scopes=scope, days=days, as_json=as_json)


@token.command("list")
def list_tokens(data: Data = None, as_json: Json = False) -> None:
    """List the tenant's tokens."""
    execute("token", data, action="list", as_json=as_json)


@token.command()
def revoke(name: Name, data: Data = None) -> None:
    """Make a token useless, within two seconds."""
    execute("token", data, action="revoke", name=name)
