"""A worker's line to the journal for one session: reports go up in batches, orders come back."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from nats.aio.client import Client as Nats
from pydantic_core import from_json

from longhaul.observability import tracing
from longhaul.runtime.lease import Lease
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.secrets.sign_ins import SignIns
from longhaul.transport.payloads import Payloads
from longhaul.transport.request_reply import ask, request, retry_unavailable
from longhaul_contracts import frames, limits, subjects, work
from longhaul_contracts.envelope import Event, read_event
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import DURABLE, Payload, ProductEvent
from longhaul_contracts.model import Failure
from longhaul_contracts.subjects import SessionKey

T = TypeVar("T")

# Batches that one worker has in flight. With the size below, this bounds the journal's backlog.
BATCHES_AT_ONCE = 48
_FULL_BYTES = 64 * limits.KIB
_UPLOAD_WAIT_SECONDS = 30
_EVENT_TYPES = tuple(f"{each} ".encode() for each in (*DURABLE, ProductEvent.type))


class Reporter:
    def __init__(
        self,
        connection: Nats,
        payloads: Payloads,
        in_flight: asyncio.Semaphore,
        lease: Lease,
        session: SessionKey,
        sign_ins: SignIns,
    ) -> None:
        self.session = session
        self.sign_ins = sign_ins
        self.traceparent: str | None = None
        self.orders_at = 0.0
        # Set once `run` has met the fence. Elsewhere, a product's error may have the same code.
        self.has_left = False
        # Every report passes through it.
        self.mask = Mask()
        # The session has one of its own, since a lease can outlast its hold on a session.
        self.deadline = Deadline(lease.deadline.monotonic)
        # The lease's deadline as of the last renewal that listed the session.
        self._listed_until = lease.deadline.monotonic
        self._nats = connection
        self._payloads = payloads
        self._in_flight = in_flight
        self._lease = lease
        self._orders: work.Orders | None = None
        # The encoded reports of each `add`.
        self._buffer: deque[list[bytes]] = deque()
        self._buffered_bytes = 0
        # Those that have been taken from the buffer, until the journal has answered.
        self._batch: list[list[bytes]] = []
        self._added = self._committed = 0
        self._outcomes: dict[str, work.RpcOutcome | None] = {}
        self._has_work = asyncio.Event()
        self._has_work.set()
        self._progress = asyncio.Event()
        self._has_stopped = False

    @property
    def orders(self) -> work.Orders:
        assert self._orders
        return self._orders

    @property
    def turn_id(self) -> str | None:
        return self.orders.turn.turn_id if self.orders.turn else None

    @property
    def connection(self) -> Nats:
        return self._nats

    @property
    def lease_id(self) -> str:
        return self._lease.id

    @property
    def is_fenced(self) -> bool:
        """Known to be so. A session that is only frozen may yet go on."""
        return self.deadline.has_ended or self._lease.is_over

    @property
    def has_running_calls(self) -> bool:
        return bool(self._orders and self._orders.turn and self._orders.turn.running_calls)

    @property
    def behind(self) -> bool:
        return self._committed < self._added

    def add(self, *reports: Payload) -> None:
        """They go in one batch whatever their size, so the log gets all of them or none."""
        lines = list(map(self._encoded, reports))
        self._buffer.append(lines)
        self._buffered_bytes += sum(map(len, lines))
        self._added += len(lines)
        self._has_work.set()

    def _encoded(self, report: Payload) -> bytes:
        line = work.encode_report(report)
        return work.encode_report(self.mask.message(report)) if self.mask.finds(line) else line

    async def send(self, report: Payload) -> None:
        """Returns when the buffer has room for more."""
        self.add(report)
        await self.room()

    async def room(self) -> None:
        while self._buffered_bytes >= _FULL_BYTES:
            await self._next_progress()

    async def commit(self, report: Payload) -> work.Orders:
        """Returns orders that take the report into account."""
        self.add(report)
        position = self._added
        return await self.until(lambda orders: orders if self._committed >= position else None)

    async def until(self, found: Callable[[work.Orders], T | None]) -> T:
        while not (self._orders and (result := found(self._orders))):
            await self._next_progress()
        return result

    async def newer_than(self, orders: work.Orders) -> None:
        await self.until(lambda latest: latest is not orders)

    async def refresh(self) -> None:
        self.poke()
        await self.newer_than(self.orders)

    def poke(self) -> None:
        """Asks for orders afresh, which wakes whoever waits on them."""
        self._has_work.set()

    def extend(self) -> None:
        """The lease has been renewed, and holds the session. It is called on the lease's thread.

        It may hold a later generation. So frozen commands go on only once the journal has also
        answered a batch of this one, which brings what they have missed, such as an interrupt.
        """
        self._listed_until = self._lease.deadline.monotonic
        if not self.deadline.late_seconds:
            self.deadline.move(self._listed_until)

    def hear(self, held: work.Held) -> None:
        """The log has reached `held.head`, which may be news."""
        if held.rpc and held.rpc.request_id in self._outcomes:
            self._outcomes[held.rpc.request_id] = held.rpc
            self._wake()
        elif not self._orders or held.head > self._orders.head:
            self.poke()

    async def reverse_call(self, request: frames.RpcRequest) -> work.RpcOutcome:
        request_id = request.request_id
        made = work.RpcMade(
            turn_id=self.turn_id,
            request_id=request_id,
            method=request.method,
            deadline_ms=request.deadline_ms,
            body=request.body,
            seal_to=self._lease.recipient.public_key,
        )
        outcomes = self._outcomes
        outcomes[request_id] = None
        try:
            with tracing.reverse_call(request.method, self.traceparent) as ended:
                await self.commit(made)
                outcome = await self._outcome(request_id)
                ended(outcome.status)
                return outcome
        finally:
            del outcomes[request_id]

    async def _outcome(self, request_id: str) -> work.RpcOutcome:
        outcomes = self._outcomes
        await self.until(lambda now: outcomes[request_id] or request_id not in now.open_rpcs)
        missed = work.AskResult(session=self.session, request_id=request_id)
        return outcomes[request_id] or await retry_unavailable(
            partial(ask, self._nats, work.RESULT, missed, work.RpcOutcome), None
        )

    async def credentials(self) -> frames.Credentials:
        question = work.AskCredentials(
            lease=self._lease.id, session=self.session, seal_to=self._lease.recipient.public_key
        )
        asking = partial(ask, self._nats, work.CREDENTIALS, question, work.SealedCredentials)
        data = self.unseal((await retry_unavailable(asking, None)).sealed)
        return frames.Credentials.model_validate_json(data, extra="ignore")

    def unseal(self, sealed: str) -> bytes:
        return self._lease.recipient.unseal(sealed)

    async def event(self, seq: int) -> tuple[Payload, str | None]:
        """An event's payload, and the trace that it was logged in."""
        events, traceparent = await self._read(seq - 1, 1)
        return events[0].payload, traceparent

    async def events(self, after: int, until: int) -> AsyncIterator[Event[Payload]]:
        while after < until:
            for event in (await self._read(after, until - after))[0]:
                after = event.seq
                yield event

    async def _read(self, after: int, limit: int | None) -> tuple[list[Event[Payload]], str | None]:
        read = work.Read(lease=self._lease.id, session=self.session, after=after, limit=limit)
        reply = await retry_unavailable(
            partial(request, self._nats, work.READ, read.encode()), None
        )
        page: dict[str, Any] = from_json(reply.data)
        return list(map(read_event, page["events"])), tracing.header(reply.headers)

    async def run(self) -> None:
        """Ends only by raising: `longhaul.fenced` once the session is not this worker's."""
        self._has_stopped = False
        try:
            await self._send_forever()
        except Refusal as refusal:
            self.has_left = refusal.code == Code.FENCED
            raise Refusal(refusal.code, f"A report could not be logged. {refusal.detail}") from None
        finally:
            self._has_stopped = True
            self._wake()

    async def _next_progress(self) -> None:
        """Waiters are cancelled along with `run`, but a task group can lose that in an error."""
        if self._has_stopped:
            raise asyncio.CancelledError
        await self._progress.wait()

    async def _send_forever(self) -> None:
        while True:
            await self._has_work.wait()
            # A report that follows at once then shares the commit, instead of waiting it out.
            await asyncio.sleep(0)
            async with self._in_flight:
                self._has_work.clear()
                self._batch = self._take()
                lines = list(chain(*self._batch))
                self._orders, self._batch = await self._exchange(lines), []
                self.orders_at = time.monotonic()
            self._committed += len(lines)
            if self._buffer:
                self._has_work.set()
            self._wake()

    def _wake(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    async def salvage(self) -> None:
        """For when `run` has ended in a fault: commits what it can of the unsent events.

        One `add` that the journal refuses is dropped alone. So are unsent requests, such as a
        proposed call, since nothing waits for their answers any more.
        """
        # The journal may have the batch already, so its number can go to no other.
        if not await self._is_taken(self._batch):
            self._buffer.extendleft(reversed(self._batch))
        self._batch = []
        while self._buffer:
            together = self._buffer.popleft()
            if all(line.startswith(_EVENT_TYPES) for line in together):
                await self._is_taken([together])
        self._buffered_bytes, self._committed = 0, self._added
        self._orders = await self._exchange([])

    async def _is_taken(self, batch: list[list[bytes]]) -> bool:
        try:
            self._orders = await self._exchange(list(chain(*batch)))
        except Refusal as refusal:
            if refusal.code == Code.FENCED:
                raise
            return False
        return True

    async def abandon(self, turn_id: str | None, failure: Failure) -> None:
        """In place of `run`: fails that turn if it is still open, and gives the session up."""
        await self.salvage()
        ended = [work.TurnEnded.without_agent(turn_id, failure)] if turn_id else []
        released = work.Released(reason="stopped" if self.orders.stopping else "drain")
        await self._exchange(list(map(self._encoded, [*ended, released])))

    def _take(self) -> list[list[bytes]]:
        batch: list[list[bytes]] = []
        size = 0
        while self._buffer and size < _FULL_BYTES:
            batch.append(self._buffer.popleft())
            size += sum(map(len, batch[-1]))
        self._buffered_bytes -= size
        return batch

    async def _exchange(self, lines: list[bytes]) -> work.Orders:
        """The same batch is sent until it is answered; its number makes a repeat harmless."""
        if self.is_fenced:  # The keepers have killed the agent; that is not its own failure.
            raise Refusal(Code.FENCED, "The lease has ended.")
        listed_until = self._listed_until
        header = work.Batch(
            session=self.session,
            lease=self._lease.id,
            generation=self._orders.generation if self._orders else None,
            number=self.orders.batch + 1 if lines else 0,
        )
        uploaded = sum(map(len, lines)) > work.REPORT_INLINE_BYTES
        if uploaded:
            lines = await self._fitted(lines)
        send = partial(
            request,
            self._nats,
            work.REPORT,
            b"\n".join([header.encode(), *lines]),
            headers={subjects.TRACE_HEADER: self.traceparent}
            if self.traceparent and lines
            else None,
        )
        try:
            reply = await retry_unavailable(
                partial(send, timeout=_UPLOAD_WAIT_SECONDS) if uploaded else send, None
            )
        except Refusal as refusal:
            if refusal.code == Code.FENCED:
                self.deadline.end()
            raise
        if listed_until > self.deadline.monotonic:
            self.deadline.move(listed_until)
        return work.Orders.model_validate_json(reply.data, extra="ignore")

    async def _fitted(self, lines: list[bytes]) -> list[bytes]:
        """Moves the longest reports to the payload store, until the batch fits in a message."""
        fitted, size = list(lines), sum(map(len, lines))
        for index in sorted(range(len(lines)), key=lambda each: -len(lines[each])):
            if size <= work.REPORT_INLINE_BYTES:
                break
            fitted[index] = await self._upload(lines[index])
            size += len(fitted[index]) - len(lines[index])
        return fitted

    async def _upload(self, line: bytes) -> bytes:
        report_type, _, data = line.partition(b" ")
        stored = await retry_unavailable(partial(self._payloads.put, self.session, data), None)
        return work.encode_report(work.Uploaded(report_type=report_type.decode(), stored=stored))
