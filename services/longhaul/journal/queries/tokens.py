"""Keeps the hashes of the HTTP gateway's tokens, since the gateway has no database."""

from datetime import datetime

from longhaul.log.database import Database
from longhaul_contracts import limits, tokens
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Model, timestamp

_STATEMENTS = {"tokens": "list", "token-create": "create", "token-revoke": "revoke"}


async def answer(db: Database, tenant: str, name: str, query: Model) -> tokens.Tokens:
    creating = isinstance(query, tokens.CreateToken)
    held = await db.run("tokens.list", {"tenant": tenant, "sha256": None}) if creating else ()
    if len(held) >= limits.GATEWAY_TOKENS:
        raise Refusal(
            Code.INVALID_FRAME, f"name: the tenant has {limits.GATEWAY_TOKENS:,} tokens already"
        )
    rows = await db.run(f"tokens.{_STATEMENTS[name]}", {"tenant": tenant, **dict(query)})
    if creating and not rows:
        raise Refusal(Code.COMMAND_CONFLICT, "name: a token has it already; revoke that one first")
    return tokens.Tokens(
        tokens=[
            tokens.Token(
                name=called, scopes=scopes, created_at=_time(made), expires_at=ends and _time(ends)
            )
            for called, scopes, made, ends in rows
        ]
    )


def _time(moment: datetime) -> str:
    return timestamp(round(moment.timestamp() * 1000))
