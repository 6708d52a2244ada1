"""Saves and restores one session's checkpoints."""

import asyncio
import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from longhaul.causes import first_cause
from longhaul.checkpoints.errors import CheckpointError, GitFailed, local_faults
from longhaul.checkpoints.fetching import Fetcher
from longhaul.checkpoints.job import Job, in_thread
from longhaul.checkpoints.manifest import (
    Blobs,
    Manifest,
    Pack,
    read_manifest,
    to_build_on,
    upload,
)
from longhaul.checkpoints.objects import Objects
from longhaul.checkpoints.packs import PackWriter
from longhaul.checkpoints.recording import Recording
from longhaul.checkpoints.repository import Indexes
from longhaul.checkpoints.scanning import Scan
from longhaul.checkpoints.snapshot import CONVERSATION, WORKSPACE, Folder, Limits
from longhaul.checkpoints.state import State
from longhaul.checkpoints.writing import require_empty, write_out
from longhaul_contracts.limits import MIB
from longhaul_contracts.model import Stored

_SCAN_ATTEMPTS = 3
_SLACK_BYTES = 64 * MIB


@dataclass(frozen=True)
class _Draft:
    """A checkpoint that is packed and not yet stored."""

    root: Folder
    earlier: list[Pack]
    staged: str
    pack: Path


class Checkpoints:
    """`private` is a folder for this session alone, outside its home and workspace.

    `enclosed` says that the workspace may be part of a repository above it, whose rules then count.
    """

    def __init__(self, private: Path, blobs: Blobs, limits: Limits, enclosed: bool = False) -> None:
        self._blobs, self._limits, self._enclosed = blobs, limits, enclosed
        self._objects, self._state_file = Objects(private / "git"), private / "state"
        self._state, self._loaded = State(), False
        self._indexes: Indexes = {}
        self._fetchers: dict[bool, Fetcher] = {}
        self._lock = asyncio.Lock()

    @property
    def files_id(self) -> bytes | None:
        """Stands for the workspace as it was last saved or restored."""
        files = self._state.root.folders.get(WORKSPACE)
        return files.oid if files else None

    async def save(
        self, home: Path, conversation: Sequence[str], workspace: Path | None
    ) -> Stored | None:
        """The manifest: the last one if nothing changed, and None if nothing was ever there."""
        async with self._lock:
            with local_faults():
                try:
                    return await self._save(home, conversation, workspace)
                except GitFailed:
                    if not self._state.local:
                        raise
                    # The private directory may be what is broken, and a full save does without it.
                    self._state = State(begun=True)
                    return await self._save(home, conversation, workspace)

    async def restore(
        self, manifest: Stored, home: Path, workspace: Path | None, source: Blobs | None = None
    ) -> None:
        """Fills empty or absent folders, and leaves them empty if it fails.

        `source` holds another session's checkpoint, which later saves cannot build on.
        """
        places, own = _places(home, workspace), source is None
        blobs = self._blobs if source is None else source
        async with self._lock:
            with local_faults():
                await in_thread(lambda _: require_empty(places))
                chain = await read_manifest(blobs, manifest)
                if not self._fetchers:
                    await in_thread(lambda _: self._forget())
                fetcher = self._fetchers.setdefault(own, Fetcher(self._objects, self._limits))
                root = await fetcher.fetch(blobs, chain)

                def write(job: Job) -> None:
                    written = write_out(job, self._objects, root, places)
                    local = [fetcher.local[each.payload] for each in chain.packs]
                    state = State(True, None, [], written, local, self._objects.size(local[:1]))
                    self._state = (
                        replace(state, manifest=manifest, packs=chain.packs) if own else state
                    )
                    self._tidy(job)

                await in_thread(write)

    async def _save(
        self, home: Path, conversation: Sequence[str], workspace: Path | None
    ) -> Stored | None:
        try:
            draft = await in_thread(lambda job: self._draft(job, home, conversation, workspace))
            if draft:
                with draft.pack.open("rb") as file:
                    payload = await in_thread(lambda _: Stored.of(file))
                    packs = [*draft.earlier, Pack(tree=draft.root.oid.hex(), payload=payload)]
                    encoded = io.BytesIO(Manifest(version=1, packs=packs).encode())
                    manifest = await _upload_both(self._blobs, file, encoded)
                local = [*self._state.local, draft.staged]
                self._state = State(
                    True, manifest, packs, draft.root, local, self._state.compacted_bytes
                )
                await in_thread(lambda job: self._tidy(job, None if draft.earlier else draft.pack))
        except BaseException:
            # On a full disk, what this save staged is space that the agent needs.
            if self._loaded:
                await in_thread(lambda _: self._sweep())
            raise
        return self._state.manifest

    def _draft(
        self, job: Job, home: Path, conversation: Sequence[str], workspace: Path | None
    ) -> _Draft | None:
        if not self._loaded:
            self._state, self._loaded = State.read(self._state_file), True
        state = self._state
        earlier = to_build_on(state.packs)
        for attempts_left in reversed(range(_SCAN_ATTEMPTS)):
            scan = Scan(job, self._limits, self._indexes, self._enclosed)
            scan.run(home, conversation, workspace, state.root)
            self._indexes, root = scan.indexes, scan.root
            if not (state.begun or any(f.files or f.folders for f in root.folders.values())):
                return None
            self._sweep()
            staged = self._objects.new_pack()
            with staged.open("w+b") as file:
                writer = PackWriter(job, file)
                recording = Recording(scan, writer)
                recording.run(_places(home, workspace), state.root)
                if recording.torn and attempts_left:
                    continue
                if state.packs and state.packs[-1].tree == root.oid.hex():
                    self._state = replace(state, root=root)
                    self._sweep()
                    return None
                if earlier:
                    # Git looks for the bases of a thin pack only in a commit's parents.
                    parent = writer.add_commit(bytes.fromhex(earlier[-1].tree))
                    revisions = [writer.add_commit(root.oid, parent).hex(), f"^{parent.hex()}"]
                else:
                    revisions = [root.oid.hex()]
                writer.finish()
            break
        name = self._objects.index(job, staged)
        deltas = "--thin" if earlier else "--window=0"
        pack = self._objects.pack(job, revisions, "--no-reuse-object", deltas)
        return _Draft(root, earlier, name, pack)

    def _tidy(self, job: Job, full: Path | None = None) -> None:
        """Shrinks the private directory and notes the state. The checkpoint needs neither."""
        state, objects = self._state, self._objects
        with contextlib.suppress(CheckpointError, OSError):
            crowded = objects.size(state.local) > 2 * state.compacted_bytes + _SLACK_BYTES
            if state.packs and crowded and not full:
                full = objects.pack(job, [each.tree for each in state.packs])
            if full:
                local = [objects.index(job, full)]
                self._state = replace(state, local=local, compacted_bytes=objects.size(local))
        self._sweep()
        with contextlib.suppress(OSError):
            self._state.write(self._state_file)

    def _sweep(self) -> None:
        self._fetchers.clear()
        self._objects.keep_only(self._state.local)

    def _forget(self) -> None:
        self._state, self._loaded = State(), True
        self._state_file.unlink(missing_ok=True)
        self._sweep()


async def _upload_both(blobs: Blobs, pack: IO[bytes], manifest: IO[bytes]) -> Stored:
    """Side by side, so that they wait for the store's disk together. No event names either yet."""
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(upload(blobs, pack))
            stored = tasks.create_task(upload(blobs, manifest))
    except ExceptionGroup as failures:
        raise first_cause(failures) from None
    return stored.result()


def _places(home: Path, workspace: Path | None) -> dict[str, Path]:
    return {CONVERSATION: home, WORKSPACE: workspace} if workspace else {CONVERSATION: home}
