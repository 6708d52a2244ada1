"""Sends a worker its sessions' credentials, and reverse calls' results, encrypted to its key."""

from longhaul import encryption
from longhaul.log import credentials, reader
from longhaul.log.database import Database
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal


async def sealed_credentials(
    db: Database, keyring: encryption.Keyring, request: work.AskCredentials
) -> work.SealedCredentials:
    session = await reader.find(db, request.session)
    reader.check_held(session, request.lease)
    found = await credentials.read(db, session.id, keyring)
    return work.SealedCredentials(sealed=encryption.seal(found.encode(), request.seal_to))


async def outcome(db: Database, request: work.AskResult) -> work.RpcOutcome:
    values = {**request.session._asdict(), "request_id": request.request_id}
    for *_, status, sealed in await db.run("rpcs.one", values):
        if not status:
            raise Refusal(Code.UNAVAILABLE, "The call is still open.")
        return work.RpcOutcome(request_id=request.request_id, status=status, sealed=sealed)
    # It was never opened: its turn was over.
    return work.RpcOutcome(request_id=request.request_id, status="cancelled")
