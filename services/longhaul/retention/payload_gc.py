"""Tells the payload service's garbage collector which payloads nothing refers to."""

import logging

from longhaul.log.database import Database
from longhaul.retention import messages
from longhaul.retention.payload_refs import References
from longhaul.transport.payloads import Payloads
from longhaul_contracts.chunks import packs_of

_logger = logging.getLogger(__name__)


async def begin(db: Database, request: messages.Begin) -> messages.Begun:
    for examined_until_ms, born_ms in await db.run("collections.begin", dict(request)):
        return messages.Begun(go=True, examined_until_ms=examined_until_ms, born_ms=born_ms)
    return messages.Begun(go=False)


async def end(db: Database, request: messages.End) -> messages.End:
    await db.run("collections.end", dict(request))
    return request


async def sift(db: Database, payloads: Payloads, request: messages.Sift) -> messages.Sifted:
    session, left = request.session, set(request.hashes)
    if session == packs_of(session.tenant):
        values = {"tenant": session.tenant, "hashes": request.hashes}
        left -= {sha256 for (sha256,) in await db.run("collections.packs", values)}
    before = await db.run("collections.session", session._asdict())
    for row_id, head in before:
        if row_id is None:  # Its forks may yet need them.
            return messages.Sifted()
        references = References(db, payloads, session, row_id, head)
        async for sha256 in references:
            left.discard(sha256)
        if left and not references.are_complete:
            _logger.warning("%s/%s is damaged, so it keeps all its payloads", *session)
            return messages.Sifted()
    # A backup lists the store, and could miss a payload that moves.
    is_unsure = await db.run("backup.is_running") == [(True,)]
    return messages.Sifted(unreferenced=None if is_unsure else sorted(left))
