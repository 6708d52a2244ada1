"""Folds logs for the writer, outside its loop, where a session has no snapshot that can be used."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from longhaul.core.session.state import State
from longhaul.log import quarantine, reader, snapshots
from longhaul.log.database import Database
from longhaul.transport.nats_client import staying_cancelled
from longhaul.transport.request_reply import retry_unavailable
from longhaul_contracts import limits
from longhaul_contracts.subjects import SessionKey

# Leaves most of the pool's connections to others.
_READS_AT_ONCE = 2
_REMEMBERED_STATES = 1024
# So many events, appended since a fold, are added in the writer's loop. A writer of another release
# could otherwise stay ahead of it for good.
_CATCH_UP_EVENTS = 64


class Folds:
    def __init__(self, db: Database, on_folded: Callable[[SessionKey], None]) -> None:
        # The row id of each session that is being folded.
        self.running: dict[SessionKey, int] = {}
        # The caller enters it, and so owns the folds.
        self.tasks = asyncio.TaskGroup()
        self._db = db
        self._on_folded = on_folded
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)
        self._outcomes: OrderedDict[int, State | Exception] = OrderedDict()

    async def state(
        self, key: SessionKey, session_id: int, head: int, snapshot: bytes | None
    ) -> State | Exception | None:
        """Gives what stopped the fold, if anything did; or None until `on_folded` is called."""
        if key in self.running:
            return None
        outcome = self._outcomes.pop(session_id, None)
        if state := snapshots.decode(snapshot, head):
            return state
        if isinstance(outcome, Exception):
            return outcome
        if outcome and head - outcome.head <= _CATCH_UP_EVENTS:
            state = self._outcomes[session_id] = await reader.fold(
                self._db, session_id, head, outcome
            )
            return state
        self.running[key] = session_id
        self.tasks.create_task(self._fold(key, session_id, head, outcome or State()))
        return None

    async def _fold(self, key: SessionKey, session_id: int, head: int, state: State) -> None:
        try:
            while state.head < head:
                # In stretches, so that long logs take turns with short ones.
                until = min(head, state.head + limits.REPLAY_EVENTS)
                async with self._reading:
                    stretch = partial(reader.fold, self._db, session_id, until, state)
                    with staying_cancelled():
                        state = await retry_unavailable(stretch, None)
            self._outcomes[session_id] = state
        except quarantine.Unreadable:
            pass  # The session's row says so, for as long as it is true.
        except Exception as error:
            self._outcomes[session_id] = error
        if len(self._outcomes) > _REMEMBERED_STATES:
            self._outcomes.popitem(last=False)
        del self.running[key]
        self._on_folded(key)
