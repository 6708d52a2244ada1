"""Gives a product that wants them its own copies of the payloads that were cut from events."""

import asyncio
import logging
import tempfile

from longhaul.runtime.files.transfers import Transfers
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.product.reverse_calls import RpcFailed, Rpcs
from longhaul_contracts import rpc
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored

# The session's next turn waits for this.
_HAND_OVER_SECONDS = 60

_logger = logging.getLogger(__name__)


class Overflows:
    def __init__(self, transfers: Transfers, journal: JournalClient, rpcs: Rpcs) -> None:
        self._transfers = transfers
        self._journal = journal
        self._rpcs = rpcs

    async def hand_over(self, after: int) -> None:
        if not self._rpcs.serves(rpc.PAYLOAD_GRANT.name):
            return
        try:
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                async for event in self._journal.log.events(
                    after, self._journal.orders.latest.head
                ):
                    if event.overflow:
                        await self._copy(event.overflow)
        except (Refusal, TimeoutError) as error:
            self._missed(error)

    async def _copy(self, stored: Stored) -> None:
        try:
            with await asyncio.to_thread(tempfile.TemporaryFile) as scratch:
                await self._transfers.copy_to_product(stored, scratch)
        except (Refusal, OSError) as error:
            self._missed(error)

    def _missed(self, error: Exception) -> None:
        if getattr(error, "code", None) == Code.FENCED and not isinstance(error, RpcFailed):
            raise error
        session, why = self._journal.session.token, self._journal.mask.text(repr(error))
        _logger.warning("The product has no copy of a payload of session %s: %s", session, why)
