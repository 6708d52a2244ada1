"""Downloads a checkpoint and verifies all of it, before any of its files is written."""

import stat
import tempfile
from dataclasses import dataclass, field
from typing import IO

from longhaul.checkpoints.errors import Damaged, too_big_to_restore
from longhaul.checkpoints.job import Job, in_thread
from longhaul.checkpoints.manifest import Blobs, Manifest, download
from longhaul.checkpoints.objects import Objects, Reader
from longhaul.checkpoints.packs import most_bytes, weigh
from longhaul.checkpoints.snapshot import CONVERSATION, MAX_DEPTH, WORKSPACE, Limits
from longhaul.checkpoints.trees import decode_tree
from longhaul_contracts.model import Stored

_TARGET_BYTES = 4095


@dataclass(slots=True)
class Node:
    """A verified file, symlink or folder."""

    mode: int
    oid: bytes
    inside: dict[str, "Node"] = field(default_factory=dict)


class Fetcher:
    """Remembers each pack, good or bad, since a session's checkpoints share most of theirs."""

    def __init__(self, objects: Objects, limits: Limits) -> None:
        self._objects, self._limits = objects, limits
        self._bad: dict[Stored, Damaged] = {}
        self.local: dict[Stored, str] = {}

    async def fetch(self, blobs: Blobs, manifest: Manifest) -> Node:
        payloads = [each.payload for each in manifest.packs]
        for payload in payloads:
            if payload in self._bad:
                raise self._bad[payload]
        for payload in payloads:
            try:
                if payload not in self.local:
                    self.local[payload] = await self._receive(blobs, payload)
            except Damaged as error:
                self._bad[payload] = error
                raise
        return await in_thread(lambda job: self._verify(job, manifest))

    async def _receive(self, blobs: Blobs, payload: Stored) -> str:
        if payload.byte_size > 2 * most_bytes(self._limits):
            raise too_big_to_restore()

        def receive(job: Job, file: IO[bytes]) -> str:
            file.flush()
            weigh(job, file, self._limits)
            return self._objects.receive(job, file)

        folder = (await in_thread(lambda _: self._objects.new_pack())).parent
        with tempfile.TemporaryFile(dir=folder) as file:
            await download(blobs, payload, file)
            return await in_thread(lambda job: receive(job, file))

    def _verify(self, job: Job, manifest: Manifest) -> Node:
        root = Node(stat.S_IFDIR, bytes.fromhex(manifest.packs[-1].tree))
        sizes = self._objects.sizes(job)
        with self._objects.reading(job) as reader:
            _Walk(reader, sizes, self._limits).visit(root, -1)
        for name, node in root.inside.items():
            if name not in (CONVERSATION, WORKSPACE) or not stat.S_ISDIR(node.mode):
                raise Damaged(f"it holds the unknown part {name!r}")
        return root


class _Walk:
    def __init__(
        self, reader: Reader, sizes: dict[bytes, tuple[bytes, int]], limits: Limits
    ) -> None:
        self._reader, self._sizes = reader, sizes
        # The root and its two parts are not the session's files.
        self._bytes, self._files = limits.max_bytes, limits.max_files + 3

    def visit(self, node: Node, depth: int) -> None:
        is_folder = stat.S_ISDIR(node.mode)
        kind, size = self._sizes.get(node.oid, (b"", 0))
        if kind != (b"tree" if is_folder else b"blob"):
            raise Damaged(f"the object {node.oid.hex()} is missing")
        self._files -= 1
        self._bytes -= 0 if is_folder else size
        if self._files < 0 or self._bytes < 0:
            raise too_big_to_restore()
        if is_folder:
            if depth > MAX_DEPTH:
                raise Damaged(f"its folders nest over {MAX_DEPTH} deep")
            for mode, name, oid in decode_tree(self._reader.read(node.oid)):
                node.inside[name] = Node(mode, oid)
                self.visit(node.inside[name], depth + 1)
        elif stat.S_ISLNK(node.mode) and (
            not 0 < size <= _TARGET_BYTES or b"\0" in self._reader.read(node.oid)
        ):
            raise Damaged("it holds a symlink that no system could make")
