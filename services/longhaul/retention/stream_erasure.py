"""Overwrites a deleted session's messages in NATS's files, where a purge would leave them readable.

NATS does that one message at a time, and syncs its disk for each. So all that can be saved is its
waiting for the next request: several walks go through the stream side by side.
"""

import asyncio
import json
import math
from typing import Any

from nats.js.api import DEFAULT_PREFIX

from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.exception_groups import first_cause
from longhaul_contracts import subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

# NATS takes a connection's requests in order, so the journal's other traffic waits behind these.
_WALKS = 6
_REPLY_SECONDS = 5
# JetStream's codes for a stream that it does not have, and for a message.
_NO_STREAM, _NO_MESSAGE = 10059, 10037


async def erase_messages(bus: Bus, session: SessionKey) -> None:
    """Frames that a product has sent are left to the services, which refuse and drop them."""
    filters: dict[subjects.Channel, str] = {
        "event": session.subject("event"),
        "ack": session.subject("ack"),
        "rpc": session.rpc_subject(">"),
    }
    for channel, subject in filters.items():
        await _Messages(bus, subjects.stream_name(session.tenant, channel), subject).erase()


class _Messages:
    def __init__(self, bus: Bus, stream: str, subject: str) -> None:
        self._bus, self._stream, self._subject = bus, stream, subject

    async def erase(self) -> None:
        if not (first := await self._find(seq=1, next_by_subj=self._subject)):
            return
        last = await self._find(last_by_subj=self._subject) or first
        starts = range(first, max(first, last) + 1, max(0, last - first) // _WALKS + 1)
        try:
            async with asyncio.TaskGroup() as tasks:
                for start, end in zip(starts, [*starts[1:], math.inf], strict=True):
                    tasks.create_task(self._walk(start, end))
        except ExceptionGroup as failures:
            raise first_cause(failures) from None

    async def _walk(self, start: int, end: float) -> None:
        while (seq := await self._find(seq=start, next_by_subj=self._subject)) and seq < end:
            await self._ask("DELETE", {"seq": seq})
            start = seq + 1

    async def _find(self, **question: object) -> int | None:
        answer = await self._ask("GET", question)
        return int(answer["message"]["seq"]) if answer else None

    async def _ask(self, verb: str, question: dict[str, object]) -> dict[str, Any] | None:
        """None if there is no such message: it may have aged out meanwhile."""
        subject = f"{DEFAULT_PREFIX}.STREAM.MSG.{verb}.{self._stream}"
        try:
            reply = await self._bus.nats.request(
                subject, json.dumps(question).encode(), _REPLY_SECONDS
            )
        except BUS_ERRORS as error:
            raise Refusal(Code.UNAVAILABLE, f"JetStream failed: {error!r}") from None
        answer: dict[str, Any] = json.loads(reply.data)
        if not (problem := answer.get("error")):
            return answer
        why = str(problem.get("description"))
        if problem.get("err_code") in (_NO_STREAM, _NO_MESSAGE) or "no message" in why:
            return None
        raise Refusal(Code.UNAVAILABLE, f"JetStream failed: {why}")
