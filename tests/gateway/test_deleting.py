"""Deleting a session over HTTP."""

from longhaul.client import tokens
from tests.gateway.conftest import bearing


async def test_only_a_token_with_the_scope_deletes(gateway):
    await gateway.open()
    await gateway.call("DELETE", "sessions/s", status=403)
    headers = bearing(await tokens.create(gateway.client, "janitor", ["delete"]))
    await gateway.call("DELETE", "sessions/other", status=404, headers=headers)
    assert "reusableAt" in await gateway.call("DELETE", "sessions/s", status=202, headers=headers)
    await gateway.call("GET", "sessions/s", status=404)
    await gateway.call("POST", "sessions", {"sessionId": "s", "agent": "scripted"}, 409)
