"""The commands for an installation on one machine, and their flags."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.declaring import Data, Json, execute

machine = typer.Typer(rich_markup_mode=None)
service = typer.Typer(
    help="Keep `longhaul up` running, under systemd or launchd.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
edge = typer.Typer(
    help="Manage the installations that report to this one.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
machine.add_typer(service, name="service")
machine.add_typer(edge, name="edge")


class Init(StrEnum):
    systemd = "systemd"
    launchd = "launchd"


EdgeName = Annotated[str, Argument(metavar="NAME", help="The edge's, and so its token's.")]
Name = Annotated[
    str | None, Option("--name", metavar="NAME", help="The service's. [default: longhaul]")
]
System = Annotated[
    bool, Option("--system", help="A service of the machine, not of this user. It needs root.")
]
Under = Annotated[
    Init | None, Option(case_sensitive=False, help="[default: launchd on macOS, else systemd]")
]


@service.command()
def install(
    context: typer.Context,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="The data folder. [default: its user's ~/.local/share/NAME]"),
    ] = None,
    workers: Annotated[int, Option(min=0, max=64, metavar="N", help="As for `up`.")] = 2,
    allow: Annotated[
        list[Path] | None, Option(metavar="DIR", exists=True, file_okay=False, help="As for `up`.")
    ] = None,
    agents: Annotated[
        list[Path] | None, Option("--agent", metavar="FOLDER", help="As for `up`.")
    ] = None,
    scripted_model: Annotated[bool, Option("--scripted-model", help="As for `up`.")] = False,
    env: Annotated[
        list[str] | None,
        Option(metavar="VARIABLE", help="One more variable to hand on. Repeatable."),
    ] = None,
    name: Name = None,
    system: System = False,
    user: Annotated[
        str | None, Option(metavar="NAME", help="Who a --system service runs as.")
    ] = None,
    init: Under = None,
    only_print: Annotated[
        bool, Option("--print", help="Print the unit, and change nothing.")
    ] = False,
) -> None:
    """Run `longhaul up` in this folder, now and after every reboot."""
    flags = [
        f"--workers={workers}",
        *(f"--allow={each.resolve()}" for each in allow or ()),
        *["--scripted-model"] * scripted_model,
    ]
    which = {"name": name, "system": system, "init": init, "packed": context.obj}
    how = {"flags": flags, "agents": agents or [], "variables": env or [], "user": user}
    execute("service_install", data, only_print=only_print, **which, **how)


@service.command()
def uninstall(
    context: typer.Context, name: Name = None, system: System = False, init: Under = None
) -> None:
    """Stop the service and remove its unit. Its data stays."""
    execute("service", action="uninstall", name=name, system=system, init=init, packed=context.obj)


@service.command()
def status(
    context: typer.Context,
    name: Name = None,
    system: System = False,
    init: Under = None,
    json: Json = False,
) -> None:
    """Say how the service stands. Exits 0 only if it is running."""
    which = {"name": name, "system": system, "init": init, "packed": context.obj}
    execute("service", action="status", as_json=json, **which)


@machine.command()
def pack(
    folder: Annotated[Path, Argument(help="The agent's folder.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", dir_okay=False, help="[default: NAME.pyz]"),
    ] = None,
    with_program: Annotated[
        bool, Option("--with-program", help="Include Claude Code or Codex itself.")
    ] = False,
    include: Annotated[
        list[str] | None,
        Option(metavar="PACKAGE", help="An installed package, such as an extension. Repeatable."),
    ] = None,
) -> None:
    """Make one executable file of an agent's folder and longhaul."""
    execute("pack", path=folder, output=output, with_program=with_program, include=include or [])


@edge.command()
def add(name: EdgeName, data: Data = None, json: Json = False) -> None:
    """Admit an edge, and print its settings."""
    execute("edge", data, action="add", name=name, as_json=json)


@edge.command("list")
def list_edges(data: Data = None, json: Json = False) -> None:
    """List the edges, and when each last reported."""
    execute("edge", data, action="list", as_json=json)


@edge.command()
def remove(name: EdgeName, data: Data = None) -> None:
    """Revoke an edge's token, and erase what it has reported here."""
    execute("edge", data, action="remove", name=name)
