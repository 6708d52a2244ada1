"""Gives a product that wants them its own copies of the payloads that were cut from events."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from longhaul.runtime.files.transfers import Transfers
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.product.reverse_calls import RpcFailed, Rpcs
from longhaul_contracts import rpc
from longhaul_contracts.errors import Code, Refusal

# The session's next turn waits for this.
_HAND_OVER_SECONDS = 60

_logger = logging.getLogger(__name__)


async def copy_to_product(
    transfers: Transfers, journal: JournalClient, rpcs: Rpcs, after: int
) -> None:
    """Raises nothing but `longhaul.fenced`."""
    if not rpcs.serves(rpc.PAYLOAD_GRANT.name):
        return
    with _logging_failure(journal):
        async with asyncio.timeout(_HAND_OVER_SECONDS):
            async for event in journal.log.events(after, journal.orders.latest.head):
                if event.overflow:
                    with _logging_failure(journal):
                        await transfers.copy_to_product(event.overflow)


@contextlib.contextmanager
def _logging_failure(journal: JournalClient) -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as error:
        if getattr(error, "code", None) == Code.FENCED and not isinstance(error, RpcFailed):
            raise
        session, why = journal.session.token, journal.mask.text(repr(error))
        _logger.warning("The product has no copy of a payload of session %s: %s", session, why)
