"""Stores the hashes of the HTTP gateway's tokens, since the gateway has no database."""

from typing import Any

from longhaul.log.database import Database
from longhaul_contracts import limits, tokens
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import timestamp_of


async def find(db: Database, tenant: str, sha256: str | None) -> tokens.Tokens:
    return _tokens(await db.run("tokens.list", {"tenant": tenant, "sha256": sha256}))


async def create(db: Database, tenant: str, request: tokens.CreateToken) -> tokens.Tokens:
    if len((await find(db, tenant, None)).tokens) >= limits.GATEWAY_TOKENS:
        why = f"name: the tenant has {limits.GATEWAY_TOKENS:,} tokens already"
        raise Refusal(Code.INVALID_FRAME, why)
    if not (rows := await db.run("tokens.create", {"tenant": tenant, **dict(request)})):
        raise Refusal(Code.COMMAND_CONFLICT, "name: a token has it already; revoke that one first")
    return _tokens(rows)


async def revoke(db: Database, tenant: str, name: str) -> tokens.Tokens:
    return _tokens(await db.run("tokens.revoke", {"tenant": tenant, "name": name}))


def _tokens(rows: list[Any]) -> tokens.Tokens:
    return tokens.Tokens(
        tokens=[
            tokens.Token(
                name=called,
                scopes=scopes,
                created_at=timestamp_of(made),
                expires_at=ends and timestamp_of(ends),
            )
            for called, scopes, made, ends in rows
        ]
    )
