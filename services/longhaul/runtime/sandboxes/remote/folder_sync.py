"""Keeps the worker's copy of a session's folders alike with the guest's."""

import asyncio
import contextlib
import io
import os
import socket
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from longhaul.extensions.sandboxes import Enclosure
from longhaul.runtime.sandboxes.remote import changes, wire
from longhaul.runtime.sandboxes.remote.link import Link
from longhaul.runtime.sandboxes.remote.options import failure
from longhaul.runtime.sandboxes.remote.tree import Tree

_SILENCE_SECONDS = 300
_SYNC_SECONDS = 1800


def roots(enclosure: Enclosure) -> dict[Path, list[str]]:
    """The outermost folders, each with the private paths in it, which stay here. It blocks."""
    private = {each.resolve() for each in enclosure.private}
    found: dict[Path, list[str]] = {}
    for folder in sorted({enclosure.home, *enclosure.folders}):
        if not any(
            folder.is_relative_to(root) and not any(folder.is_relative_to(root / e) for e in hidden)
            for root, hidden in found.items()
        ):
            inside = (each for each in private if folder in each.parents)
            found[folder] = sorted(str(each.relative_to(folder)) for each in inside)
    return found


def parents(folders: Sequence[Path]) -> list[Path]:
    """Where a container needs empty space, so that the guest can make the folders as its own."""
    found = {each.parent for each in folders}
    if Path("/") in found:
        message = (
            "A folder directly under / cannot be copied into a container. Move it down a level."
        )
        raise failure(message, retryable=False)
    return sorted(each for each in found if not found.intersection(each.parents))


class _TimedSocket(io.RawIOBase):
    """A socket on which neither silence nor a trickle can hold a sync for ever."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.give_up = 0.0
        connection.settimeout(_SILENCE_SECONDS)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._check()
        return self.connection.recv_into(buffer)

    def write(self, data: Any) -> int:
        self._check()
        return self.connection.send(data)

    def _check(self) -> None:
        if time.monotonic() > self.give_up:
            raise TimeoutError(f"it took over {_SYNC_SECONDS} s")


class Mirror:
    def __init__(self, link: Link, bounds: changes.Bounds, connection: socket.socket) -> None:
        # The folders that have two copies. The others are the same files on both sides.
        self._trees: list[Tree] = []
        self._link, self._bounds = link, bounds
        self._socket = _TimedSocket(connection)
        self._stream = io.BufferedRWPair(self._socket, self._socket, wire.CHUNK_BYTES)
        # One thread of its own: syncs take turns, and one that is cancelled still runs to its end.
        self._thread = ThreadPoolExecutor(1, "sync")
        self._fault: Exception | None = None

    def copies(self, path: Path) -> bool:
        return any(path.is_relative_to(each.root) for each in self._trees)

    async def settle(self, folders: dict[Path, list[str]]) -> None:
        """Finds which folders the guest shares with us, by a file that only ours can have."""
        marker, loop = f".longhaul-probe-{os.urandom(8).hex()}", asyncio.get_running_loop()

        def mark() -> None:
            for root, hidden in folders.items():
                self._trees.append(Tree(str(root), hidden))
                (root / marker).touch(0o600)

        def unmark() -> None:
            for tree in self._trees:
                with contextlib.suppress(OSError):
                    os.unlink(marker, dir_fd=tree.descriptor)

        try:
            await loop.run_in_executor(self._thread, mark)
            asked = [(str(root), marker, hidden) for root, hidden in folders.items()]
            shared = await self._link.ask(list, "take its folders", do="settle", folders=asked)
        except OSError as error:
            raise failure(f"The session's folders cannot be used: {error}") from None
        finally:
            await asyncio.shield(loop.run_in_executor(self._thread, unmark))
        for tree, is_shared in zip(list(self._trees), shared, strict=False):
            if is_shared:
                self._trees.remove(tree)
                tree.close()

    async def sync(self, folder: Path | None) -> None:
        self._link.check()
        numbers = [
            number
            for number, tree in enumerate(self._trees)
            if not folder or folder.is_relative_to(tree.root) or folder in Path(tree.root).parents
        ]
        if numbers:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._try, numbers)
        if isinstance(self._fault, EOFError | ConnectionError):
            raise await self._link.broke("The sandbox broke off a sync.")
        if self._fault:
            raise self._link.fail(f"The sandbox's files cannot be synced: {self._fault}.")

    def _try(self, numbers: list[int]) -> None:
        try:
            if not self._fault:
                self._sync(numbers)
        except (OSError, ValueError, EOFError, OverflowError) as error:
            self._fault = error

    def _sync(self, numbers: list[int]) -> None:
        """The guest's changes come first, so they win. With none of ours, it is one round trip."""
        stream = self._stream
        self._socket.give_up = time.monotonic() + _SYNC_SECONDS
        stream.write(b"".join(changes.REQUEST.pack(changes.PULL, each) for each in numbers))
        stream.flush()
        for number in numbers:
            changes.Receiver(self._trees[number], stream, self._bounds, wins=False).run()
        pushed = 0
        for number in numbers:
            heading = changes.REQUEST.pack(changes.PUSH, number)
            pushed += changes.send(self._trees[number], stream, heading)
        stream.flush()
        changes.exactly(stream, len(changes.END) * pushed)

    async def aclose(self) -> None:
        def close() -> None:
            with contextlib.suppress(OSError):
                self._stream.close()
            self._socket.connection.close()
            for tree in self._trees:
                tree.close()

        with contextlib.suppress(OSError):
            self._socket.connection.shutdown(socket.SHUT_RDWR)
        closing = asyncio.get_running_loop().run_in_executor(self._thread, close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closing)


@contextlib.asynccontextmanager
async def mirrored(
    link: Link, enclosure: Enclosure, bounds: changes.Bounds
) -> AsyncIterator[Mirror]:
    ours, theirs = socket.socketpair()
    async with contextlib.aclosing(mirror := Mirror(link, bounds, theirs)):
        streams = await asyncio.open_unix_connection(sock=ours)
        link.spawn(wire.relay(link.wire.open({"do": "sync"}), *streams))
        await mirror.settle(await asyncio.to_thread(roots, enclosure))
        yield mirror
