"""Puts the groups of commands together."""

from typing import Annotated

import typer
from typer import Option

from longhaul.cli.access.commands import commands as access
from longhaul.cli.admin.commands import commands as upkeep
from longhaul.cli.agents.commands import commands as agents
from longhaul.cli.data.commands import commands as data
from longhaul.cli.guards.commands import commands as guards
from longhaul.cli.memory.commands import commands as memory
from longhaul.cli.services.commands import commands as serving
from longhaul.cli.sessions.commands import commands as sessions
from longhaul.cli.turns.commands import commands as turns

app = typer.Typer(
    help="Durable sessions for coding agents. Start with `longhaul demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (turns, serving, sessions, guards, agents, memory, data, access, upkeep):
    app.add_typer(commands)


def _version(asked: bool) -> None:
    if asked:
        from longhaul import build

        print("longhaul {version} (commit {commit}, built {buildTime})".format_map(build.facts()))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        Option(
            "--version",
            callback=_version,
            is_eager=True,
            help="Print the version, commit and build time.",
        ),
    ] = False,
) -> None:
    pass
