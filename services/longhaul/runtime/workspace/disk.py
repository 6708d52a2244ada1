"""The worker's disk: a folder for each session, kept for a while after the session leaves.

The disk is only a cache of checkpoints, so a worker starts by emptying its part of it. Each worker
has a part of `work_dir` to itself. While a session runs, its workspace and its home are moved from
there to `workspaces/` and `homes/`, where their paths are the same on every worker: a conversation
is full of absolute paths.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nats.aio.msg import Msg

from longhaul.settings import BadSettings
from longhaul_contracts import work
from longhaul_contracts.subjects import SessionKey

Part = Literal["workspace", "home"]

_PLACES: dict[Part, str] = {"workspace": "workspaces", "home": "homes"}
_FOLDER = re.compile(r".*-[0-9a-f]{16}")


@dataclass(frozen=True)
class Left:
    generation: int
    # Whether a checkpoint has all of it. If not, this is the only copy and is never evicted.
    saved: bool
    # The time of the session's first event. A deleted session's id can be given to another.
    bound_at: str


class Disk:
    def __init__(self, root: Path, kept: int) -> None:
        self._root = root
        self._kept = kept
        self._left: dict[SessionKey, Left] = {}
        # Open descriptors, which tell our folder from one that a successor put in its place.
        self._placed: dict[tuple[SessionKey, Part], int] = {}

    def folder(self, session: SessionKey) -> Path:
        # The hash keeps ids apart that differ only in case, on file systems that ignore it.
        digest = hashlib.sha256(session.subject("cmd").encode()).hexdigest()
        return self._root / f"{session.token[:40].replace('=', '-')}-{digest[:16]}"

    def stowed(self, session: SessionKey, part: Part = "workspace") -> Path:
        return self.folder(session) / part

    def placed(self, session: SessionKey, part: Part = "workspace") -> Path:
        return self._root.parent / _PLACES[part] / self.folder(session).name

    def reclaim(self, session: SessionKey, generation: int) -> Left | None:
        """How the folder was left, if it is current: no other worker has had the session since."""
        left = self._left.pop(session, None)
        current = left and left.generation + 1 == generation
        is_whole = all(self.stowed(session, each).is_dir() for each in _PLACES)
        return left if current and is_whole else None

    async def place(self, session: SessionKey) -> None:
        """Moves what is stowed to where it runs, over whatever a lost worker left there."""
        parts = [each for each in _PLACES if (session, each) not in self._placed]
        async with self._trashing(self.placed(session, each) for each in parts):
            for part in parts:
                stowed, placed = self.stowed(session, part), self.placed(session, part)
                stowed.mkdir(exist_ok=True)
                placed.parent.mkdir(mode=0o700, exist_ok=True)
                stowed.rename(placed)
                self._placed[session, part] = os.open(placed, os.O_RDONLY)

    def _stow(self, session: SessionKey) -> None:
        for part in _PLACES:
            if (ours := self._placed.pop((session, part), None)) is not None:
                placed = self.placed(session, part)
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.fstat(ours), placed.lstat()):
                        placed.rename(self.stowed(session, part))
                os.close(ours)

    async def keep(self, session: SessionKey, left: Left) -> None:
        self._stow(session)
        self._left[session] = left
        evictable = [key for key, each in self._left.items() if each.saved]
        await self.discard(*evictable[: max(0, len(evictable) - self._kept)])

    async def discard(self, *sessions: SessionKey) -> None:
        for session in sessions:
            self._stow(session)
            self._left.pop(session, None)
        async with self._trashing(map(self.folder, sessions)):
            pass

    async def erase(self, session: SessionKey) -> None:
        """Also where it ran, which is where a worker that was killed has left its files."""
        placed = (self.placed(session, each) for each in _PLACES)
        async with self._trashing([self.folder(session), *placed]):
            pass

    async def hear_erased(self, message: Msg) -> None:
        """A session that is still attached discards its own folder, once it is fenced."""
        session = work.Held.model_validate_json(message.data, extra="ignore").session
        if session in self._left:
            await self.discard(session)

    async def empty(self) -> None:
        """Removes what an earlier process left here, and the workspaces that only it had."""
        left, work_dir = list(self._root.iterdir()), self._root.parent
        only_its = [
            work_dir / place / each.name
            for each in left
            if len(list(work_dir.glob(f"longhaul-*/{each.name}"))) == 1
            for place in _PLACES.values()
        ]
        async with self._trashing([*only_its, *left]):
            pass

    @contextlib.asynccontextmanager
    async def _trashing(self, folders: Iterable[Path]) -> AsyncIterator[None]:
        """The folders are out of the way before the block, with no wait, and deleted after it."""
        if not (doomed := list(filter(os.path.lexists, folders))):
            yield
            return
        # TemporaryDirectory also gets past the read-only folders that some tools leave.
        trash = tempfile.TemporaryDirectory(dir=self._root, ignore_cleanup_errors=True)
        try:
            for number, folder in enumerate(doomed):
                folder.rename(Path(trash.name, str(number)))
            yield
        finally:
            await asyncio.to_thread(trash.cleanup)


def workspace_of(folder: Path) -> Path:
    """The workspace that a working folder lay in, on any worker. A user's folder is its own."""
    around = (e for e in (folder, *folder.parents) if e.parent.name == _PLACES["workspace"])
    return next((each for each in around if _FOLDER.fullmatch(each.name)), folder)


async def erase_left_behind(work_dir: Path, session: SessionKey) -> None:
    """Removes the session's folders from the parts of `work_dir` whose workers have stopped."""
    for path in await asyncio.to_thread(lambda: list(work_dir.glob("longhaul-*.lock"))):
        with path.open("w") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await Disk(path.with_suffix(""), kept=0).erase(session)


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
            await disk.empty()
            yield disk
            return
