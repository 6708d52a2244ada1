"""Appends an imported conversation (a bootstrap's `adopt`) to its session's log, in batches.

The whole is checked before the session is bound. Until its last event is in, the session takes no
command and no worker, so its head says how far it has got, and any binder can go on from there.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import IO

from pydantic import ValidationError

from longhaul.binder import parse
from longhaul.binder.bootstrap import admission
from longhaul.core.session import adoption, deduplication
from longhaul.log.unit_of_work import CommandRow, UnitOfWork
from longhaul.log.writer import Writer
from longhaul.transport.payloads import SessionPayloads
from longhaul_contracts import events, histories, limits, parsing
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import DurableEvent
from longhaul_contracts.model import Stored
from longhaul_contracts.subjects import SessionKey

# Other sessions' changes wait for one batch at most.
_BATCH_EVENTS = 250
_BATCH_BYTES = limits.MIB


class Adoption:
    """One bootstrap's history. It is fetched only if needed, and kept until `stack` closes."""

    def __init__(
        self, stored: Stored, payloads: SessionPayloads, stack: contextlib.ExitStack
    ) -> None:
        self._stored = stored
        self._payloads = payloads
        self._stack = stack
        self._file: IO[bytes] | None = None

    async def last_seq(self) -> int:
        """The seq that its last event will have. Raises if any entry is wrong."""
        file = await self._fetched()
        return 1 + await asyncio.to_thread(lambda: sum(1 for _ in _events(file)))

    async def append(self, writer: Writer, key: SessionKey) -> None:
        batches, after = _batches(await self._fetched()), 1
        while batch := await asyncio.to_thread(next, batches, None):
            payloads, size = batch
            await writer.change(key, partial(_append, after=after, payloads=payloads), size=size)
            after += len(payloads)

    async def _fetched(self) -> IO[bytes]:
        if not self._file:
            if self._stored.byte_size > histories.HISTORY_BYTES:
                raise _wrong(f"It is over {histories.HISTORY_BYTES // limits.MIB} MiB.")
            file = self._stack.enter_context(await asyncio.to_thread(tempfile.TemporaryFile))
            await self._payloads.get(self._stored, file)
            self._file = file
        return self._file


def _append(unit: UnitOfWork, after: int, payloads: list[DurableEvent]) -> None:
    for payload in payloads[unit.state.head - after :]:
        unit.apply(adoption.Adopted(payload))
        if isinstance(payload, events.CommandReceived):  # Its id is used up, like any command's.
            body = payload.body.model_dump(exclude_none=True)
            at = datetime.fromtimestamp(unit.now_ms / 1000, UTC)
            row = CommandRow(None, deduplication.ack_of(payload).encode(), None, None, at)
            unit.remember(parse.command_key(payload.command_id, {"body": body}), row)


def _batches(file: IO[bytes]) -> Iterator[tuple[list[DurableEvent], int]]:
    payloads: list[DurableEvent] = []
    size = 0
    for payload in _events(file):
        payloads.append(payload)
        size += len(payload.encode())
        if len(payloads) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
            yield payloads, size
            payloads, size = [], 0
    if payloads:
        yield payloads, size


def _events(file: IO[bytes]) -> Iterator[DurableEvent]:
    file.seek(0)
    return adoption.as_events(_entries(file))


def _entries(file: IO[bytes]) -> Iterator[histories.Entry]:
    for number, line in enumerate(iter(partial(file.readline, histories.ENTRY_BYTES + 1), b""), 1):
        if number > histories.ENTRIES:
            raise _wrong(f"It has over {histories.ENTRIES:,} entries.")
        try:
            yield _entry(line)
        except Refusal as refusal:
            raise _wrong(f"line {number}: {refusal.detail.removeprefix('frame: ')}") from None


def _entry(line: bytes) -> histories.Entry:
    if len(line) > histories.ENTRY_BYTES:
        raise _wrong(f"is over {histories.ENTRY_BYTES // limits.MIB} MiB")
    try:
        value = parsing.load(line)
    except Refusal:
        raise _wrong("is not a JSON object") from None
    if not (model := histories.BY_TYPE.get(str(value.get("type")))):
        raise _wrong(f"type: must be one of {', '.join(histories.BY_TYPE)}")
    entry = parsing.validate(model, value)
    if isinstance(entry, histories.Prompted):
        if len(entry.encode()) > histories.PROMPT_BYTES:
            raise _wrong(f"is a prompt of over {histories.PROMPT_BYTES:,} bytes; attach its text")
        try:
            body = SendPrompt(mode="queue", prompt=entry.text, attachments=entry.attachments or [])
        except ValidationError as error:
            raise _wrong(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        admission.admit_command(body, "prompt")
    return entry


def _wrong(detail: str) -> Refusal:
    return Refusal(Code.INVALID_FILE, detail)
