"""`longhaul token`: creates, lists and revokes the HTTP gateway's tokens."""

import time
from typing import Literal, get_args

from longhaul.cli import exits, installations
from longhaul.cli.tables import print_table
from longhaul.cli.terminal import print_json
from longhaul.client import Client, tokens
from longhaul.settings import Settings
from longhaul_contracts.model import timestamp
from longhaul_contracts.tokens import TokenScope


async def main(
    settings: Settings,
    action: Literal["create", "list", "revoke"],
    name: str = "",
    scopes: list[str] | None = None,
    days: int | None = None,
    as_json: bool = False,
) -> int:
    wanted = {each.strip() for flag in scopes or ["read,write"] for each in flag.lower().split(",")}
    if unknown := wanted - set(get_args(TokenScope)):
        why = f"--scope takes read, write, approve or delete, not {unknown.pop()!r}."
        raise exits.Failure(why, exits.USAGE)
    async with installations.connect(settings) as client:
        if action == "list":
            await _list(client, as_json)
        elif action == "create":
            expires_at = timestamp(1000 * (int(time.time()) + days * 86_400)) if days else None
            token = await tokens.create(client, name, sorted(wanted), expires_at)
            print_json({"name": name, "token": token}) if as_json else print(token)
        elif not await tokens.revoke(client, name):
            raise exits.Failure(f"There is no token {name!r}. `longhaul token list` has them.")
    return 0


async def _list(client: Client, as_json: bool) -> None:
    held = await tokens.find(client)
    if as_json:
        for each in held:
            print_json(each.model_dump(exclude_none=True))
        return
    rows = [[t.name, ", ".join(t.scopes), t.created_at, t.expires_at or "never"] for t in held]
    print_table(("NAME", "SCOPES", "CREATED", "EXPIRES"), rows, "There are no tokens.")
