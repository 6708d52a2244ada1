"""Makes, finds and revokes the HTTP gateway's tokens. Only their hashes leave this process."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from longhaul.client.client import Client
from longhaul_contracts import queries, tokens

_TOKEN = re.compile(r"lh_([a-z0-9-]{1,32})_[0-9a-f]{64}")


def tenant_of(token: str) -> str | None:
    found = _TOKEN.fullmatch(token)
    return found[1] if found else None


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


async def create(
    client: Client, name: str, scopes: Sequence[str], expires_at: str | None = None
) -> str:
    token = f"lh_{client.tenant}_{secrets.token_hex(32)}"
    given = {"name": name, "sha256": digest(token), "scopes": scopes, "expiresAt": expires_at}
    await client.queries.ask(queries.TOKEN_CREATE, tokens.CreateToken.model_validate(given))
    return token


async def find(client: Client, sha256: str | None = None) -> list[tokens.Token]:
    query = tokens.TokensQuery(sha256=sha256)
    return (await client.queries.ask(queries.TOKENS, query)).tokens


async def revoke(client: Client, name: str) -> bool:
    query = tokens.RevokeToken(name=name)
    return bool((await client.queries.ask(queries.TOKEN_REVOKE, query)).tokens)
