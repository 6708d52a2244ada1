"""Marks a session as deleted, and reports the progress of its erasure."""

from longhaul.log.database import Database
from longhaul_contracts import requests
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import timestamp
from longhaul_contracts.subjects import SessionKey


async def delete(db: Database, session: SessionKey, force: bool) -> requests.Deletion:
    """One commit takes it from every reader, writer and worker. A repeat finds that deletion."""
    if await db.run("deletions.mark", {**session._asdict(), "force": force}) == [(False,)]:
        detail = "The session is running, or about to. Stop it first, or force the deletion."
        raise Refusal(Code.SESSION_BUSY, detail)
    return await progress(db, session)


async def progress(db: Database, session: SessionKey) -> requests.Deletion:
    for stage, quiet_at, note in await db.run("deletions.one", session._asdict()):
        reusable_at = None if stage == "freed" else timestamp(int(1000 * quiet_at.timestamp()))
        return requests.Deletion(erased=stage != "marked", reusable_at=reusable_at, note=note)
    raise Refusal(Code.UNKNOWN_SESSION, "There is no such session.")
