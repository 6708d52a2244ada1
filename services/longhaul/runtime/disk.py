"""The worker's disk: a folder for each session, kept for a while after the session leaves.

The disk is only a cache of checkpoints, so a worker starts by emptying its part of it.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import itertools
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path

from longhaul.settings import BadSettings
from longhaul_contracts.subjects import SessionKey


@dataclass(frozen=True)
class _Left:
    generation: int
    # Whether a checkpoint has all of it. If not, this is the only copy and is never evicted.
    saved: bool


class Disk:
    def __init__(self, root: Path, kept: int) -> None:
        self._root = root
        self._kept = kept
        self._left: dict[SessionKey, _Left] = {}

    def folder(self, session: SessionKey) -> Path:
        # The hash keeps ids apart that differ only in case, on file systems that ignore it.
        digest = hashlib.sha256(session.subject("cmd").encode()).hexdigest()
        return self._root / f"{session.token[:40].replace('=', '-')}-{digest[:16]}"

    def reclaim(self, session: SessionKey, generation: int) -> _Left | None:
        """How the folder was left, if it is current: no other worker has had the session since."""
        left = self._left.pop(session, None)
        current = left and left.generation + 1 == generation and self.folder(session).is_dir()
        return left if current else None

    async def keep(self, session: SessionKey, generation: int, saved: bool) -> None:
        self._left[session] = _Left(generation, saved)
        evictable = [key for key, left in self._left.items() if left.saved]
        await self.discard(*evictable[: max(0, len(evictable) - self._kept)])

    async def discard(self, *sessions: SessionKey) -> None:
        for session in sessions:
            self._left.pop(session, None)
        await self._remove(map(self.folder, sessions))

    async def _remove(self, folders: Iterable[Path]) -> None:
        """Each is moved away at once, so its session can come back while it is being deleted."""
        if doomed := [each for each in folders if each.exists()]:
            # TemporaryDirectory also gets past the read-only folders that some tools leave.
            trash = tempfile.TemporaryDirectory(dir=self._root, ignore_cleanup_errors=True)
            for folder in doomed:
                folder.rename(Path(trash.name, folder.name))
            await asyncio.to_thread(trash.cleanup)


@contextlib.asynccontextmanager
async def claim(work_dir: Path, kept: int) -> AsyncIterator[Disk]:
    """Takes the first part of `work_dir` that no living worker has, so workers can share one."""
    for number in itertools.count():
        root = work_dir / f"longhaul-{number}"
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = root.with_suffix(".lock").open("w")
        except OSError as error:
            raise BadSettings(f"work_dir cannot be written to: {error}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            disk = Disk(root.resolve(), kept)
            await disk._remove(root.iterdir())
            yield disk
            return
