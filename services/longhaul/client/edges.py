"""Asks a managing installation about its edges' sessions and requests."""

import asyncio
from collections.abc import AsyncIterator

from longhaul.client.client import Client
from longhaul_contracts import edges
from longhaul_contracts.errors import Code, Refusal

_POLL_SECONDS = 0.25


async def sessions(
    client: Client, query: edges.EdgeSessionsQuery
) -> AsyncIterator[edges.EdgeSession]:
    while True:
        page = await client.queries.ask("edge-sessions", query, edges.EdgeSessions)
        for each in page.sessions:
            yield each
        if not page.cursor:
            return
        query = query.model_copy(update={"cursor": page.cursor})


async def approvals(client: Client, query: edges.EdgeApprovalsQuery) -> list[edges.EdgeApproval]:
    found: list[edges.EdgeApproval] = []
    while True:
        page = await client.queries.ask("edge-approvals", query, edges.EdgeApprovals)
        found += page.approvals
        if not page.cursor:
            return found
        query = query.model_copy(update={"cursor": page.cursor})


async def approval(
    client: Client, edge: str, session_id: str, request_id: str
) -> edges.EdgeApproval:
    query = edges.OneRequest(edge=edge, session_id=session_id, request_id=request_id)
    return await client.queries.ask("edge-approval", query, edges.EdgeApproval)


async def verdict(client: Client, given: edges.EdgeApproval, seconds: float) -> edges.EdgeApproval:
    """The request once its answer is no longer pending, or as it stands after `seconds`."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while given.status == "pending" and clock() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            given = await approval(client, given.edge, given.session_id, given.request_id)
        except Refusal as refusal:
            if refusal.code != Code.UNAVAILABLE:  # The answer is stored all the same.
                raise
    return given
