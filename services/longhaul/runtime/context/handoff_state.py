"""Tracks whether a session's agent still lacks the transcript of an inherited conversation."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from longhaul.checkpoints.tree import OPEN_FILE
from longhaul.runtime.journal_client import JournalClient
from longhaul_contracts import events, limits

_FROM_THE_MODEL = (
    events.MessageCompleted,
    events.ReasoningCompleted,
    events.ToolStarted,
    events.InputRequested,
)


class HandoffState:
    """A turn that fails may or may not leave the transcript in the conversation. Giving it twice
    would fill the model's context, so the conversation's files are searched for its `mark`. Where
    they cannot show it, a reply from the model does."""

    def __init__(
        self,
        journal: JournalClient,
        bound: events.SessionBound,
        home: Path,
        conversation: Sequence[str],
        is_told: bool,
    ) -> None:
        """`conversation` names the provider's files. `is_told` is what their checkpoint says."""
        # Stored conversations hold this text.
        self.mark = f"account-{bound.body_hash[:16]}"
        self.conversation = conversation
        self.is_over = is_told or not bound.has_account
        # Whether this worker has put the whole transcript where the agent was told that it is.
        self.has_file = not bound.has_account
        self._journal = journal
        self._home = home
        self._given_at: int | None = None

    def given(self) -> None:
        self._given_at = self._journal.orders.latest.head
        self.has_file = True

    def file_restored(self) -> None:
        self.has_file = True

    async def is_due(self) -> bool:
        if not self.is_over:
            self.is_over = await asyncio.to_thread(self._is_marked) or await self._has_reply()
        return not self.is_over

    async def _has_reply(self) -> bool:
        if self._given_at is None:
            return False
        journal = self._journal
        await journal.reports.flushed()
        async for event in journal.log.events(self._given_at, journal.orders.latest.head):
            if isinstance(event.payload, _FROM_THE_MODEL):
                return True
        return False

    def _is_marked(self) -> bool:
        tops = [
            each for each in map(self._home.joinpath, self.conversation) if each.resolve() == each
        ]
        below = (Path(at, name) for top in tops for at, _, names in os.walk(top) for name in names)
        mark = self.mark.encode()
        return any(_holds(each, mark) for each in (*tops, *below))


def _holds(path: Path, mark: bytes) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(path.lstat().st_mode):
            with os.fdopen(os.open(path, OPEN_FILE), "rb") as file:
                seen = b""
                while chunk := file.read(limits.MIB):
                    if mark in (seen := seen[-len(mark) :] + chunk):
                        return True
    return False
