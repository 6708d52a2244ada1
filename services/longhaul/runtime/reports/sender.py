"""Sends the batches that a worker's sessions have ready at the same moment as one message."""

import asyncio
import contextlib
from functools import partial

from nats.aio.client import Client as Nats

from longhaul.transport.request_reply import request, retry_unavailable
from longhaul_contracts import work

# Batches that one worker has in flight. With their size, this bounds the journal's backlog.
_BATCHES_AT_ONCE = 128
_UPLOAD_WAIT_SECONDS = 30

_Waiting = tuple[bytes, asyncio.Future[bytes]]


class ReportSender:
    def __init__(self, connection: Nats, tasks: asyncio.TaskGroup) -> None:
        self.room = asyncio.Semaphore(_BATCHES_AT_ONCE)
        self._nats, self._tasks = connection, tasks
        # The message that has yet to leave.
        self._open: list[_Waiting] = []
        self._open_bytes = 0

    async def send(self, batch: bytes, has_uploads: bool) -> work.Orders:
        """Tries until the journal answers. One that is slow or is sent again goes by itself."""
        if not (answer := b"" if has_uploads else await self._with_others(batch)):
            attempt = partial(request, self._nats, work.REPORT, batch)
            if has_uploads:
                attempt = partial(attempt, timeout=_UPLOAD_WAIT_SECONDS)
            answer = (await retry_unavailable(attempt, None)).data
        return work.Orders.model_validate_json(answer, extra="ignore")

    async def _with_others(self, batch: bytes) -> bytes:
        """Gives nothing if the batch is to be sent again."""
        is_full = self._open_bytes + len(batch) > work.REPORT_INLINE_BYTES
        if not self._open or is_full or len(self._open) >= work.BATCHES_PER_MESSAGE:
            self._open, self._open_bytes = [], 0
            self._tasks.create_task(self._send_message(self._open))
        answered: asyncio.Future[bytes] = asyncio.Future()
        self._open.append((batch, answered))
        self._open_bytes += len(batch)
        return await answered

    async def _send_message(self, waiting: list[_Waiting]) -> None:
        if waiting is self._open:
            self._open = []
        answers: list[bytes] = []
        try:
            with contextlib.suppress(Exception):  # Each meets it again when it goes by itself.
                message = work.BATCH_SEPARATOR.join(batch for batch, _ in waiting)
                answers = (await request(self._nats, work.REPORT, message)).data.split(b"\n")
        finally:
            if len(answers) != len(waiting):
                answers = [b""] * len(waiting)
            for (_, answered), answer in zip(waiting, answers, strict=True):
                if not answered.done():
                    answered.set_result(answer)
