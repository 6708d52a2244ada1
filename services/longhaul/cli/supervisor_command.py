"""Declares `longhaul supervisor` and its flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from longhaul.cli.declaring import Data, execute

supervisor = typer.Typer(rich_markup_mode=None)


@supervisor.command("supervisor")
def relay(
    sandbox_id_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds this sandbox's id. Required.")
    ] = None,
    keys: Annotated[
        Path | None,
        Option(metavar="FILE", help="The issuer's public keys. [default: authority.jwks]"),
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="NAME", help="Who signs tokens. [default: authority.issuer]")
    ] = None,
    socket: Annotated[Path, Option(metavar="PATH", help="The Unix socket.")] = Path(
        "/run/agent-core/control.sock"
    ),
    tcp: Annotated[bool, Option("--tcp", help="Listen on 127.0.0.1 instead.")] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="With --tcp.")] = 8080,
    state: Annotated[
        Path | None,
        Option(metavar="FILE", help="Remembers used tokens. [default: the socket's path + .state]"),
    ] = None,
    data: Data = None,
) -> None:
    """Relay one session over agent-core's supervisor socket.

    Exits 0 when stopped, 75 when a restart may help, and 78 for bad configuration or a refused
    bootstrap.
    """
    execute(
        "supervisor",
        data,
        sandbox_id_file=sandbox_id_file,
        keys=keys,
        issuer=issuer,
        address=port if tcp else socket,
        state=state or Path(f"{socket}.state"),
    )
