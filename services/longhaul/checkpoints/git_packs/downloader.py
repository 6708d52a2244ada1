"""Downloads a checkpoint with manifest 1 and verifies it, before any file is written."""

import stat
import tempfile
from dataclasses import dataclass, field
from typing import IO

from longhaul.checkpoints.errors import Damaged, download_faults
from longhaul.checkpoints.git_packs.objects import Objects, Reader
from longhaul.checkpoints.git_packs.packs import MOST_BYTES, MOST_FILES, TOO_BIG, weigh
from longhaul.checkpoints.git_packs.trees import decode_tree
from longhaul.checkpoints.manifest import Blobs, GitManifest
from longhaul.checkpoints.threads import Job, in_thread
from longhaul.checkpoints.tree import CONVERSATION, MAX_DEPTH, WORKSPACE
from longhaul_contracts.model import Stored

_TARGET_BYTES = 4095


@dataclass(slots=True)
class Node:
    """A verified file, symlink or folder."""

    mode: int
    oid: bytes
    inside: dict[str, "Node"] = field(default_factory=dict)


class Fetcher:
    """Remembers each pack, since a session's checkpoints share most of theirs."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._received: set[Stored] = set()

    async def fetch(self, blobs: Blobs, manifest: GitManifest) -> Node:
        for each in manifest.packs:
            if each.payload not in self._received:
                await self._receive(blobs, each.payload)
                self._received.add(each.payload)
        return await in_thread(lambda job: self._verify(job, manifest))

    async def _receive(self, blobs: Blobs, payload: Stored) -> str:
        def receive(job: Job, file: IO[bytes]) -> str:
            file.flush()
            weigh(job, file)
            return self.objects.receive(job, file)

        folder = (await in_thread(lambda _: self.objects.new_pack())).parent
        with tempfile.TemporaryFile(dir=folder) as file:
            with download_faults(payload.ref):
                await blobs.get(payload, file)
            return await in_thread(lambda job: receive(job, file))

    def _verify(self, job: Job, manifest: GitManifest) -> Node:
        root = Node(stat.S_IFDIR, bytes.fromhex(manifest.packs[-1].tree))
        sizes = self.objects.sizes(job)
        with self.objects.reading(job) as reader:
            _Walk(reader, sizes).visit(root, -1)
        for name, node in root.inside.items():
            if name not in (CONVERSATION, WORKSPACE) or not stat.S_ISDIR(node.mode):
                raise Damaged(f"it holds the unknown part {name!r}")
        return root


class _Walk:
    def __init__(self, reader: Reader, sizes: dict[bytes, tuple[bytes, int]]) -> None:
        self._reader, self._sizes = reader, sizes
        self._bytes, self._files = MOST_BYTES, MOST_FILES

    def visit(self, node: Node, depth: int) -> None:
        is_folder = stat.S_ISDIR(node.mode)
        kind, size = self._sizes.get(node.oid, (b"", 0))
        if kind != (b"tree" if is_folder else b"blob"):
            raise Damaged(f"the object {node.oid.hex()} is missing")
        self._files -= 1
        self._bytes -= 0 if is_folder else size
        if self._files < 0 or self._bytes < 0:
            raise Damaged(TOO_BIG)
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
