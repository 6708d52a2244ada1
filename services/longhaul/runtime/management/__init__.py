"""Looks after the agents' programs, outside any session: installing, signing in, and models."""

from pathlib import Path

from longhaul.runtime.reporter import Reporter
from longhaul.runtime.rpcs import Rpcs
from longhaul.settings import Settings


def installed(settings: Settings, provider: str) -> Path | None:
    """The program that `longhaul agent install` put on this worker. It blocks."""
    return None


async def signed_in(reporter: Reporter, rpcs: Rpcs, provider: str) -> dict[str, str]:
    """The variables that give an agent which is about to start its tenant's sign-in."""
    return {}
