"""The commands that erase, move and back up sessions, and their flags."""

from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.declaring import Data, SessionId, execute

keeping = typer.Typer(rich_markup_mode=None)

Target = Annotated[str, Argument(metavar="FILE", help="Or - for standard output.")]
Source = Annotated[str, Argument(metavar="FILE", help="Or - for standard input.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace FILE, once the new one is whole.")]
DatabaseOnly = Annotated[bool, Option("--database-only", help="Leave the payload store alone.")]


@keeping.command()
def delete(
    session_id: SessionId,
    force: Annotated[bool, Option("--force", help="Even if it is at work.")] = False,
    no_wait: Annotated[bool, Option("--no-wait", help="Do not wait until it is erased.")] = False,
    data: Data = None,
) -> None:
    """Erase a session for good. Its forks go on."""
    execute("delete", data, session_id=session_id, force=force, wait=not no_wait)


@keeping.command()
def export(
    session_id: SessionId, file: Target, overwrite: Overwrite = False, data: Data = None
) -> None:
    """Write a session to a file, for another installation to import."""
    execute("export", data, session_id=session_id, name=file, overwrite=overwrite)


@keeping.command("import")
def import_session(file: Source, data: Data = None) -> None:
    """Add the session that an export holds."""
    execute("importing", data, name=file)


@keeping.command()
def backup(
    file: Target,
    database_only: DatabaseOnly = False,
    overwrite: Overwrite = False,
    data: Data = None,
) -> None:
    """Write the database and the payloads to a file, while the services run."""
    given = {"name": file, "database_only": database_only, "overwrite": overwrite}
    execute("backup", data, action="backup", **given)


@keeping.command()
def restore(file: Source, database_only: DatabaseOnly = False, data: Data = None) -> None:
    """Fill an empty database and payload store from a backup."""
    execute("backup", data, action="restore", name=file, database_only=database_only)
