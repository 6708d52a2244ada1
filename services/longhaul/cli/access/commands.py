"""Declares the commands that admit tenants, tokens and edges."""

from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.options import Data, Json, execute, group

commands = typer.Typer(rich_markup_mode=None)
tenant = group("Manage tenants.")
commands.add_typer(tenant, name="tenant")
token = group("Manage the HTTP gateway's tokens.")
commands.add_typer(token, name="token")
edge = group("Manage the installations that report to this one.")
commands.add_typer(edge, name="edge")

Name = Annotated[str, Argument(help="Whose it is. Approvals are logged under this name.")]
EdgeName = Annotated[str, Argument(metavar="NAME", help="The edge's, and so its token's.")]


@tenant.command("add")
def add_tenant(
    name: Annotated[str, Argument(help="1 to 32 lowercase letters, digits or hyphens.")],
    data: Data = None,
    json: Json = False,
) -> None:
    """Issue NATS credentials that reach only this tenant.

    For your own NATS, print the permissions to add.
    """
    execute("access.tenant", data, name=name, as_json=json)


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
    execute(
        "access.token", data, action="create", name=name, scopes=scope, days=days, as_json=as_json
    )


@token.command("list")
def list_tokens(data: Data = None, as_json: Json = False) -> None:
    """List the tenant's tokens."""
    execute("access.token", data, action="list", as_json=as_json)


@token.command()
def revoke(name: Name, data: Data = None) -> None:
    """Make a token useless, within two seconds."""
    execute("access.token", data, action="revoke", name=name)


@edge.command()
def add(name: EdgeName, data: Data = None, json: Json = False) -> None:
    """Admit an edge, and print its settings."""
    execute("access.edge", data, action="add", name=name, as_json=json)


@edge.command("list")
def list_edges(data: Data = None, json: Json = False) -> None:
    """List the edges, and when each last reported."""
    execute("access.edge", data, action="list", as_json=json)


@edge.command()
def remove(name: EdgeName, data: Data = None) -> None:
    """Revoke an edge's token, and erase what it has reported here."""
    execute("access.edge", data, action="remove", name=name)
