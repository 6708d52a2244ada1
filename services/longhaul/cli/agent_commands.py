"""The commands under `longhaul agent`, and their flags."""

from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.declaring import Data, Json, execute

agent = typer.Typer(help="Manage an agent's program.", no_args_is_help=True, rich_markup_mode=None)

Provider = Annotated[str, Argument(metavar="PROVIDER", help="claude, codex, muse or acp:<name>.")]
Pool = Annotated[str | None, Option(metavar="NAME", help="The workers' pool. [default: default]")]


@agent.command()
def status(provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None) -> None:
    """Show the program that each worker runs, and the sign-in."""
    execute("agent_status", data, provider=provider, pool=pool, as_json=as_json)


@agent.command()
def models(provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None) -> None:
    """List the models that the program offers."""
    execute("agent_models", data, provider=provider, pool=pool, as_json=as_json)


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
    execute("agent_status", data, install=True, version=version, **about)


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
    execute("agent_sign_in", data, provider=provider, pool=pool, action=action, as_json=as_json)


@agent.command()
def sign_out(
    provider: Provider, pool: Pool = None, as_json: Json = False, data: Data = None
) -> None:
    """Forget the stored sign-in."""
    execute("agent_sign_in", data, provider=provider, pool=pool, action="sign-out", as_json=as_json)
