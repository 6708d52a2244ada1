"""Tells an agent of a conversation that it has inherited from another."""

from longhaul.runtime.reporter import Reporter
from longhaul.runtime.workspace import Workspace


async def account(reporter: Reporter, workspace: Workspace) -> str | None:
    """Called before an agent's first turn on each worker. None if it lacks nothing."""
    return None
