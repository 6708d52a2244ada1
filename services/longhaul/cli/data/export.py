"""`longhaul export`: one session, to a file."""

import sys

from longhaul.archive.session_export import Unsaved, export
from longhaul.cli import installations
from longhaul.cli.data import archives
from longhaul.cli.exits import Failure
from longhaul.cli.file_events import about_files
from longhaul.cli.operator_connection import connect_as_operator
from longhaul.settings import Settings
from longhaul.transport.payloads import Payloads
from longhaul_contracts.events import CheckpointSaved
from longhaul_contracts.subjects import SessionKey


async def main(settings: Settings, session_id: str, name: str, overwrite: bool) -> int:
    session = SessionKey.of(settings.tenant, session_id)
    with (
        archives.writing(name, overwrite) as file,
        installations.explain_unknown_session(session_id),
    ):
        async with connect_as_operator(settings) as (db, bus):
            url = bus.settings.required("postgres_url")
            try:
                done = await export(db, url, Payloads(bus.nats), session, file)
            except Unsaved as error:
                raise Failure(str(error)) from None
    counts = f"{done.events:,} events and {done.payloads:,} payloads"
    archives.tell(name, f"Exported {session_id!r}: {counts}.")
    if done.left_out:
        print(about_files(CheckpointSaved(missing=done.left_out)), file=sys.stderr)
    if not done.is_whole:
        print(
            "Some of its data was missing or damaged already. See `longhaul verify`.",
            file=sys.stderr,
        )
    return 0
