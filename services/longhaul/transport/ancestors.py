"""Reads what a fork takes from an ancestor, whether or not that ancestor still exists."""

from dataclasses import dataclass
from typing import IO

from longhaul.transport.payloads import SessionPayloads
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored


@dataclass(frozen=True)
class InheritedPayloads:
    """The fork is given a copy before the ancestor's is erased, so in this order one is found."""

    ancestors: SessionPayloads
    own: SessionPayloads

    async def put(self, file: IO[bytes], stored: Stored | None = None) -> Stored:
        return await self.own.put(file, stored)

    async def get(self, stored: Stored, file: IO[bytes]) -> None:
        try:
            await self.ancestors.get(stored, file)
        except Refusal as refusal:
            if refusal.code != Code.UNKNOWN_PAYLOAD:
                raise
            await self.own.get(stored, file)
