"""Declares the commands that erase, move and back up sessions."""

from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.options import Data, SessionId, execute

commands = typer.Typer(rich_markup_mode=None)

Target = Annotated[str, Argument(metavar="FILE", help="Or - for standard output.")]
Source = Annotated[str, Argument(metavar="FILE", help="Or - for standard input.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace FILE, once the new one is whole.")]
DatabaseOnly = Annotated[bool, Option("--database-only", help="Leave the payload store alone.")]


@commands.command()
def delete(
    session_id: SessionId,
    force: Annotated[bool, Option("--force", help="Even if it is at work.")] = False,
    no_wait: Annotated[bool, Option("--no-wait", help="Do not wait until it is erased.")] = False,
    data: Data = None,
) -> None:
    """Erase a session for good. Its forks go on."""
    execute("data.delete", data, session_id=session_id, force=force, wait=not no_wait)


@commands.command()
def export(
    session_id: SessionId, file: Target, overwrite: Overwrite = False, data: Data = None
) -> None:
    """Write a session to a file, for another installation to import."""
    execute("data.export", data, session_id=session_id, name=file, overwrite=overwrite)


@commands.command("import")
def import_session(file: Source, data: Data = None) -> None:
    """Add the session that an export holds."""
    execute("data.import_session", data, name=file)


@commands.command()
def backup(
    file: Target,
    database_only: DatabaseOnly = False,
    overwrite: Overwrite = False,
    data: Data = None,
) -> None:
    """Write the database and the payloads to a file, while the services run."""
    given = {"name": file, "database_only": database_only, "overwrite": overwrite}
    execute("data.backup", data, action="backup", **given)


@commands.command()
def restore(file: Source, database_only: DatabaseOnly = False, data: Data = None) -> None:
    """Fill an empty database and payload store from a backup."""
    execute("data.backup", data, action="restore", name=file, database_only=database_only)
