"""Sets aside a session whose log cannot be read or written, so that it holds up no other.

It loses its worker, leaves every queue and listing, and refuses commands. Nothing of it is deleted,
and `rebuild` brings it back.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterator

import psycopg

from longhaul.bus.connection import BUS_ERRORS
from longhaul.log.database import Database, Unavailable
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

# These would meet any session, but for those of Postgres's that are about one session's rows.
_OF_SERVERS = (Refusal, psycopg.Error, *BUS_ERRORS)
_OF_ROWS = (psycopg.IntegrityError, psycopg.DataError, psycopg.errors.DataCorrupted)

_logger = logging.getLogger(__name__)


class Unreadable(Refusal):
    """The session is set aside, or was deleted while it was read. A loop goes on to the next."""


def refusal(reason: str) -> Unreadable:
    detail = (
        f"The session is damaged, and has been set aside: {reason}. An operator can find the "
        "damage with `longhaul verify`; the runbook says how to bring it back."
    )
    return Unreadable(Code.SESSION_DAMAGED, detail)


async def set_aside(
    db: Database, session_id: int, reason: str, cause: Exception | None = None
) -> Unreadable:
    """Gives the refusal for the caller to raise. `reason` quotes nothing of the session."""
    values = {"id": session_id, "reason": reason}
    for tenant, token in await db.run("damage.set_aside", values):
        _logger.error("The session %s/%s is set aside: %s", tenant, token, reason, exc_info=cause)
        return refusal(reason)
    for (earlier,) in await db.run("damage.of_session", values):
        return refusal(earlier or reason)
    return Unreadable(Code.UNKNOWN_SESSION, "The session was deleted meanwhile.")


@contextlib.contextmanager
def passing_over(session: SessionKey | int) -> Iterator[None]:
    """For one session's part of a loop over many. Only an outage ends the loop."""
    try:
        yield
    except Unavailable:
        raise
    except Unreadable:
        pass  # It was reported when it was set aside.
    except Exception:
        name = "/".join(session) if isinstance(session, SessionKey) else f"in row {session}"
        _logger.exception("The session %s is passed over", name)


@contextlib.contextmanager
def fencing() -> Iterator[None]:
    """For a worker's requests: a session that is set aside is no longer its own."""
    try:
        yield
    except Unreadable as unreadable:
        raise Refusal(Code.FENCED, unreadable.detail) from None


@contextlib.asynccontextmanager
async def essential(db: Database, key: SessionKey, what: str) -> AsyncIterator[None]:
    """For a step that the session cannot go on without, and that would fail again at each try."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _OF_SERVERS) and not isinstance(error, _OF_ROWS):
            raise
        for session_id, *_ in await db.run("read.session", key._asdict()):
            reason = f"{what} failed with {type(error).__name__}"
            raise await set_aside(db, session_id, reason, error) from error
        raise
