"""Fetches bubblewrap, which a worker needs to confine agents."""

import asyncio
import logging

from longhaul.runtime.sandboxes.auto import lacks_bubblewrap
from longhaul.settings import Settings
from longhaul.stack import StackError, programs

_logger = logging.getLogger(__name__)


async def fetch_bubblewrap(settings: Settings) -> None:
    """If it is needed. Without it, the sandbox `auto` goes on to Landlock."""
    if not (pool := settings.known_pools.get(settings.pool)):
        return
    if await asyncio.to_thread(lacks_bubblewrap, pool):
        try:
            await programs.fetch_bubblewrap()
        except StackError as error:
            _logger.warning("bubblewrap could not be fetched. %s", error)
