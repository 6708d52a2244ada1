"""Refuses a prompt whose `outputSchema` cannot be compiled, without making other sessions wait."""

import asyncio
import hashlib
from collections import defaultdict
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from longhaul import schemas
from longhaul.binder.frame_order import Wait
from longhaul.binder.parse import Binding, Bootstrapping, Incoming
from longhaul.core.session.decide import rejection
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import CommandReceived
from longhaul_contracts.frames import EventAck

Frame = Bootstrapping | Incoming | EventAck

_REMEMBERED = 1024
# Of one tenant's, and one of each session's.
_AT_ONCE = 4
# With the check itself, this is short of the wait after which JetStream delivers a frame again.
_WAIT_SECONDS = 5
_BUSY = "frame: too many of this tenant's output schemas wait to be checked; send it again"


class OutputSchemas:
    def __init__(self) -> None:
        # The hashes of those that have passed.
        self._sound: dict[bytes, None] = {}
        self._tenants_turn = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_AT_ONCE)
        )

    async def checked(self, tenant: str, frame: Frame, wait: Wait) -> Frame:
        match frame:
            case Incoming():
                return await self._command(tenant, frame, "body", wait)
            case Bootstrapping(binding=Binding(initial=Incoming() as initial) as binding):
                initial = await self._command(tenant, initial, "body.initialCommand.body", wait)
                return replace(frame, binding=replace(binding, initial=initial))
        return frame

    async def _command(self, tenant: str, incoming: Incoming, path: str, wait: Wait) -> Incoming:
        match received := incoming.proposal:
            case CommandReceived(body=SendPrompt(output_schema=dict(schema))) if schema:
                await wait()
                if why := await self._fault(tenant, schema):
                    detail = f"{path}.outputSchema: is not a JSON Schema that can be used: {why}"
                    refusal = Refusal(Code.INVALID_COMMAND, detail)
                    name = received.command_id, received.command_seq
                    return replace(incoming, proposal=rejection(*name, refusal))
        return incoming

    async def _fault(self, tenant: str, schema: dict[str, Any]) -> str | None:
        key, turn = hashlib.sha256(to_json(schema)).digest(), self._tenants_turn[tenant]
        if key in self._sound:
            return None
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await turn.acquire()
        except TimeoutError:
            raise Refusal(Code.UNAVAILABLE, _BUSY) from None
        try:
            if not (why := None if key in self._sound else await schemas.fault_in(schema)):
                self._sound = dict.fromkeys([*self._sound, key][-_REMEMBERED:])
            return why
        finally:
            turn.release()
