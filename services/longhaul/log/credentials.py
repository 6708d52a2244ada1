"""The credentials that bootstraps supply, encrypted under the operator's keys."""

import json
from datetime import datetime
from typing import NamedTuple

from longhaul.encryption import Keyring
from longhaul.log.database import Database
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.frames import Bootstrap, Credentials

_ROWS_AT_ONCE = 500
# The tables that hold secrets, each with a key that comes before all of its rows.
_ENCRYPTED: dict[str, dict[str, object]] = {
    "credentials": {"session": 0, "field": ""},
    "sign_ins": {"tenant": "", "pool": "", "provider": ""},
    "chunk_keys": {"tenant": "", "id": ""},
}


class CredentialRow(NamedTuple):
    field: str
    encrypted: str
    arrived_at: datetime


def rows_of(bootstrap: Bootstrap, keyring: Keyring, at: datetime) -> list[CredentialRow]:
    """Each field that is present replaces what an earlier bootstrap gave for it."""
    given = bootstrap.model_dump(include={"git_token", "credentials"}, exclude_none=True)
    if not keyring:
        if field := next(filter(given.get, given), None):
            detail = f"{field}: cannot be kept, since the operator has not set secret_keys"
            raise Refusal(Code.ADMISSION_REJECTED, detail)
        return []
    return [
        CredentialRow(field, keyring.encrypt(json.dumps(value).encode()).decode(), at)
        for field, value in given.items()
    ]


async def read(db: Database, session_id: int, keyring: Keyring) -> Credentials:
    rows = await db.run("credentials.of_session", {"session": session_id})
    return Credentials.model_validate(
        {field: json.loads(keyring.decrypt(encrypted.encode())) for field, encrypted in rows}
    )


async def rekey(db: Database, keyring: Keyring) -> tuple[int, int]:
    """Encrypts each row under the first key. Gives how many it did, and how many no key opens."""
    done = unreadable = 0
    for table, start in _ENCRYPTED.items():
        after = start
        while rows := await db.run(f"{table}.page", {**after, "limit": _ROWS_AT_ONCE}):
            for *key, old in rows:
                after = dict(zip(start, key, strict=True))
                try:
                    new = keyring.encrypt(keyring.decrypt(old.encode())).decode()
                except Refusal:
                    unreadable += 1
                else:
                    await db.run(f"{table}.replace", {**after, "old": old, "new": new})
                    done += 1
    return done, unreadable
