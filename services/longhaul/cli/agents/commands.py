"""Declares the commands for an agent's folder, and for its program."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.options import Data, Json, ScriptedModel, Trust, execute, group

commands = typer.Typer(rich_markup_mode=None)
agent = group("Manage an agent's program.")
commands.add_typer(agent, name="agent")

AgentFolder = Annotated[Path, Argument(help="The agent's folder.")]
Provider = Annotated[str, Argument(metavar="PROVIDER", help="claude, codex, muse or acp:<name>.")]
Pool = Annotated[str | None, Option(metavar="NAME", help="The workers' pool. [default: default]")]


@commands.command()
def init(folder: AgentFolder = Path()) -> None:
    """Write an agent's folder: agent.yaml, instructions.md and tests.yaml."""
    execute("agents.init", folder=folder)


@commands.command("test")
def run_tests(
    folder: AgentFolder = Path(),
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run just this case. Repeatable.")
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write a JUnit XML report.")
    ] = None,
    data: Data = None,
    scripted_model: ScriptedModel = False,
    trust: Trust = False,
    json: Json = False,
) -> None:
    """Run the cases of an agent's tests.yaml, each in a new session and workspace.

    Exits 0 if all pass, 1 if one fails, and 78 for a mistake in a file.
    """
    flags = {"only": only or [], "junit": junit, "scripted": scripted_model, "as_json": json}
    execute("agents.test", data, path=folder, trust=trust, **flags)


@commands.command()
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
    execute(
        "agents.pack", path=folder, output=output, with_program=with_program, include=include or []
    )


@agent.command()
def status(provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None) -> None:
    """Show the program that each worker runs, and the sign-in."""
    execute("agents.agent_status", data, provider=provider, pool=pool, as_json=as_json)


@agent.command()
def models(provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None) -> None:
    """List the models that the program offers."""
    execute("agents.agent_models", data, provider=provider, pool=pool, as_json=as_json)


@agent.command()
def install(
    provider: Provider,
    version: Annotated[str | None, Option(metavar="V", help="[default: the latest]")] = None,
    pool: Pool = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Install the makers' package on each running worker."""
    about = {"provider": provider, "pool": pool, "as_json": as_json}
    execute("agents.agent_status", data, install=True, version=version, **about)


@agent.command()
def sign_in(
    provider: Provider,
    cancel: Annotated[bool, Option("--cancel", help="Give up the pending sign-in.")] = False,
    pool: Pool = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Sign in through a browser. A code to paste back is read from standard input."""
    action = "cancel" if cancel else "start"
    execute(
        "agents.agent_sign_in", data, provider=provider, pool=pool, action=action, as_json=as_json
    )


@agent.command()
def sign_out(
    provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None
) -> None:
    """Forget the stored sign-in."""
    execute(
        "agents.agent_sign_in",
        data,
        provider=provider,
        pool=pool,
        action="sign-out",
        as_json=as_json,
    )
