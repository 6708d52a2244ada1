"""Group commit: takes every change that arrived during the last commit, and writes them as one.

A batch is loaded or recalled, decided in memory and written with a check of each session's version.
A session that another process wrote in between is loaded and decided again, so a change must be a
function of its draft alone.
"""

import asyncio
import hashlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import psycopg

from longhaul import tracing
from longhaul.core.intake import Seen
from longhaul.log import reader
from longhaul.log.appending import append
from longhaul.log.database import Database, Unavailable
from longhaul.log.draft import CommandKey, Draft, Overflow
from longhaul.log.publisher import Publisher
from longhaul.log.recent import Recent
from longhaul_contracts import limits
from longhaul_contracts.errors import Refusal
from longhaul_contracts.frames import CommandAck
from longhaul_contracts.subjects import SessionKey

if TYPE_CHECKING:
    from longhaul.log.witness import Witness

T = TypeVar("T")
Upload = Callable[[SessionKey, bytes], Awaitable[object]]

_BATCH_CHANGES = 256
_BATCH_BYTES = 2 * limits.MIB
# A session's queue is written whole, in its snapshot, which is copied several times on the way.
_QUEUED_PROMPT_BYTES = 400
_RETRY_SECONDS = 0.2

_logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Change(Generic[T]):
    key: SessionKey
    make: Callable[[Draft], T]
    command: CommandKey | None
    size: int
    now_ms: int
    traceparent: str | None
    stored: Collection[str]
    done: asyncio.Future[T]


@dataclass(slots=True)
class _Work:
    """One session's share of a batch, with a result or an exception for each change."""

    loaded: Draft
    draft: Draft
    changes: list[_Change[Any]]
    outcomes: list[Any]


class Writer:
    def __init__(
        self, db: Database, publisher: Publisher, upload: Upload, witness: "Witness | None" = None
    ) -> None:
        self._witness = witness
        self._db = db
        self._publisher = publisher
        self._upload = upload
        # Bounded by how many messages each service handles at once.
        self._queue: deque[_Change[Any]] = deque()
        self._arrived = asyncio.Event()
        self._recent = Recent()

    async def change(
        self,
        key: SessionKey,
        make: Callable[[Draft], T],
        *,
        command: CommandKey | None = None,
        size: int = 0,
    ) -> T:
        """Returns what `make` returned, once what it did is committed. If it raises, nothing is.

        One session's changes apply in the order of the calls, and wait out an outage of Postgres.
        """
        now_ms, traceparent = time.time_ns() // 1_000_000, tracing.traceparent()
        stored: set[str] = set()
        with tracing.appending():
            while True:
                done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
                self._queue.append(
                    _Change(key, make, command, size, now_ms, traceparent, stored, done)
                )
                self._arrived.set()
                try:
                    return await done
                except Overflow as whole:
                    # Uploaded here, where it keeps no other session waiting.
                    await self._upload(key, whole.data)
                    stored.add(hashlib.sha256(whole.data).hexdigest())

    async def run(self) -> None:
        failing = False
        while True:
            await self._arrived.wait()
            await self._publisher.caught_up()
            batch = self._take()
            try:
                await self._commit(batch)
                failing = False
            except Unavailable as error:
                if not failing:
                    _logger.warning("%s; retrying", error.detail)
                failing = True
                await asyncio.sleep(_RETRY_SECONDS)
            self._queue.extendleft(each for each in reversed(batch) if not each.done.done())
            if not self._queue:
                self._arrived.clear()

    def _take(self) -> list[_Change[Any]]:
        batch: list[_Change[Any]] = []
        size, keys = 0, set[SessionKey]()
        while self._queue and len(batch) < _BATCH_CHANGES and size < _BATCH_BYTES:
            batch.append(change := self._queue.popleft())
            size += change.size
            if change.key not in keys:
                keys.add(change.key)
                size += _QUEUED_PROMPT_BYTES * self._recent.queued_prompts(change.key)
        return batch

    async def _commit(self, batch: Sequence[_Change[Any]]) -> None:
        """Finishes the changes that it can. Those it leaves unfinished are tried again."""
        try:
            await self._write(await self._decide(batch))
        except Unavailable:
            raise
        except (psycopg.Error, Refusal) as error:
            pending = [each for each in batch if not each.done.done()]
            keys = dict.fromkeys(each.key for each in pending)
            if len(keys) > 1:  # One session's fault must not fail the others.
                for key in keys:
                    await self._commit([each for each in pending if each.key == key])
            else:
                for change in pending:
                    change.done.set_exception(error)

    async def _decide(self, batch: Sequence[_Change[Any]]) -> list[_Work]:
        guessed: dict[SessionKey, _Work] = {}
        for change in batch:
            if guess := self._recent.guess(change.key):
                work = guessed.setdefault(change.key, _Work(guess, guess, [], []))
                _make(work, change, Seen())
                if change.command:
                    work.draft = work.draft.taking_for_new(change.command)
        # With nothing to write, no version check would show that the guess was right.
        works = {key: each for key, each in guessed.items() if each.draft.differs_from(each.loaded)}
        unknown = [change for change in batch if change.key not in works]
        return [*works.values(), *(await self._load_and_decide(unknown) if unknown else ())]

    async def _load_and_decide(self, batch: Sequence[_Change[Any]]) -> list[_Work]:
        firsts = {change.key: change for change in reversed(batch)}
        values = {
            "tenant": [each.key.tenant for each in batch],
            "token": [each.key.token for each in batch],
            "first": [firsts[each.key] is each for each in batch],
            "id_hash": [each.command.id_hash if each.command else b"" for each in batch],
            "body_hash": [each.command.body_hash if each.command else b"" for each in batch],
        }
        works: dict[SessionKey, _Work] = {}
        for change, row in zip(batch, await self._db.run("append.load", values), strict=True):
            row_id, version, head, *facts, snapshot, ack, waiting, other_body = row
            if change.key not in works:
                state = await reader.state_of(self._db, row_id, head or 0, snapshot)
                loaded = Draft(change.key, state, *((row_id, version, *facts) if row_id else ()))
                works[change.key] = _Work(loaded, loaded, [], [])
                self._recent.loaded(loaded)
            first_ack = CommandAck.model_validate_json(ack) if ack else None
            _make(works[change.key], change, Seen(first_ack, waiting, other_body))
        return list(works.values())

    async def _write(self, works: list[_Work]) -> None:
        known: list[_Work] = []
        new: list[SessionKey] = []
        for work in works:
            if not work.draft.differs_from(work.loaded):
                _finish(work)
            elif work.draft.id:
                known.append(work)
            else:
                new.append(work.draft.key)
        if known:
            started = time.monotonic()
            written = await append(self._db, [each.draft for each in known])
            for work in known:
                if work.draft.id in written:
                    _finish(work)
                    self._publisher.committed(work.draft, work.loaded.state.wants_worker)
                    self._recent.written(work.draft)
                else:
                    self._recent.doubt(work.draft.key)
            if self._witness:
                pairs = [(each.loaded, each.draft) for each in known if each.draft.id in written]
                self._witness.committed(pairs, time.monotonic() - started)
        if new:
            tenants, tokens = map(list, zip(*new, strict=True))
            await self._db.run("append.create", {"tenant": tenants, "token": tokens})


def _make(work: _Work, change: _Change[Any], loaded: Seen) -> None:
    draft = work.draft.copy()
    draft.now_ms, draft.traceparent = change.now_ms, change.traceparent
    draft.stored, draft.loaded = change.stored, loaded
    work.changes.append(change)
    try:
        work.outcomes.append(change.make(draft))
        work.draft = draft
    except Exception as error:
        work.outcomes.append(error)


def _finish(work: _Work) -> None:
    for change, outcome in zip(work.changes, work.outcomes, strict=True):
        if change.done.cancelled():
            continue
        if isinstance(outcome, Exception):
            change.done.set_exception(outcome)
        else:
            change.done.set_result(outcome)
