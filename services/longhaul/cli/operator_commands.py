"""The commands that look after an installation, and their flags."""

import typer

from longhaul.cli.declaring import Data, Json, execute

operator = typer.Typer(rich_markup_mode=None)


@operator.command()
def status(data: Data = None, json: Json = False) -> None:
    """Show workers, pools, tenants and lag."""
    execute("status", data, as_json=json)


@operator.command()
def migrate() -> None:
    """Bring the database at postgres_url up to this release.

    Waits for Postgres if it is away. Exits 78, with nothing changed, if the database is newer.
    """
    execute("migrate")


@operator.command()
def rekey(data: Data = None) -> None:
    """Encrypt every stored credential again, under the first of secret_keys."""
    execute("rekey", data)


@operator.command()
def rebuild(data: Data = None) -> None:
    """Make every projection and event stream again from the log."""
    execute("rebuild", data)


@operator.command()
def verify(data: Data = None) -> None:
    """Check every log, projection and payload. Exits 1 on damage."""
    execute("verify", data)


@operator.command()
def doctor(data: Data = None) -> None:
    """Check this machine and its settings. Exits 1 if something is broken."""
    execute("doctor", data)
