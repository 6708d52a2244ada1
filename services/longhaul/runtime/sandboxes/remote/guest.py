"""Serves one session on the far side, over its standard streams.

It ends when they do, or when the keepers give up on the worker's deadline. Then it kills every
command and removes the folders that it locked.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import shutil
import signal
import socket
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections import deque
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from longhaul.extensions.agents import AgentError
from longhaul.runtime.sandboxes import keeper
from longhaul.runtime.sandboxes.cgroups import Cgroups
from longhaul.runtime.sandboxes.remote import changes, wire
from longhaul.runtime.sandboxes.remote.folder_lock import FolderLock
from longhaul.runtime.sandboxes.remote.tree import Tree
from longhaul.runtime.sandboxes.remote.wire import Channel
from longhaul_contracts.commands import ResourceLimits

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_FIRST_DEADLINE_SECONDS = 60
_EXIT_SECONDS = 10
_LOOK_SECONDS = 0.2
_LIMIT_ADVICE = (
    "Delegate a cgroup to it, as with `systemd-run --user --scope -p Delegate=yes` in `wrap`, "
    "or set no limit"
)
# The worker is trusted.
_UNBOUNDED = changes.Bounds(sys.maxsize, sys.maxsize)


class Guest:
    def __init__(self, line: wire.Wire, keeper_source: str) -> None:
        self._wire = line
        self._keeper_source = keeper_source
        self._deadline = time.monotonic() - keeper.FROZEN_SECONDS + _FIRST_DEADLINE_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._over = asyncio.Event()
        # Each running command's keeper reads its deadlines from one of these pipes.
        self._pipes: set[int] = set()
        self._keepers: set[Process] = set()
        self._cgroups = Cgroups()
        # So that no command starts unseen while the first limit is being set.
        self._changing = asyncio.Lock()
        self._locks: list[FolderLock] = []
        self._trees: list[Tree] = []
        self._waiting: dict[int, deque[_Streams]] = {}
        self._tasks: set[asyncio.Future[None]] = set()

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._over.set)
        self._move(self._deadline)
        listening = asyncio.ensure_future(self._wire.listen(self._opened))
        listening.add_done_callback(lambda _: self._over.set())
        await self._over.wait()
        listening.cancel()
        # First, so that the worker can never take the removal for a command's work.
        self._wire.close()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_EXIT_SECONDS)
        self._cgroups.remove()
        for lock in reversed(self._locks):
            lock.release()

    def _opened(self, channel: Channel, request: Any) -> None:
        if request:
            operation = getattr(self, f"do_{request.pop('do')}")
            self._spawn(self._serve(channel, operation(channel, **request)))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, channel: Channel, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except (OSError, ValueError) as error:
            with contextlib.suppress(OSError):
                number = getattr(error, "errno", None) or errno.EINVAL
                await channel.tell({"errno": number, "error": _said(error)})
        finally:
            channel.close()

    def _move(self, deadline: float) -> None:
        self._deadline = deadline
        if self._timer:
            self._timer.cancel()
        if self._is_over():
            self._expire()
        else:
            self._timer = asyncio.get_running_loop().call_at(deadline, self._lapse)
        for pipe in self._pipes:
            self._tell(pipe)

    def _is_over(self) -> bool:
        """A look early, so that the guest ends before any keeper kills."""
        return time.monotonic() + 2 * _LOOK_SECONDS >= self._deadline + keeper.FROZEN_SECONDS

    def _lapse(self) -> None:
        """While the commands are frozen, gives way to the guest of a worker that has taken over."""
        for lock in self._locks:
            lock.is_wanted()  # Whoever asked while the lease held is no successor.
        self._look()

    def _look(self) -> None:
        if self._is_over() or any(each.is_wanted() for each in self._locks):
            self._expire()
        else:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _expire(self) -> None:
        self._wire.close()  # At once, or output that the keepers cut short would look whole.
        self._over.set()
        with contextlib.suppress(OSError):
            os.write(2, b"The worker's lease was not renewed here in time.\n")

    def _tell(self, pipe: int) -> None:
        with contextlib.suppress(BrokenPipeError, BlockingIOError):
            os.write(pipe, keeper.DEADLINE.pack(self._deadline))

    async def do_deadlines(self, channel: Channel) -> None:
        """They come on this side's clock, which each answer tells the worker."""
        await channel.tell(time.monotonic())
        while data := await channel.read():
            self._move(float(data))
            await channel.tell(time.monotonic())

    async def do_settle(self, channel: Channel, folders: list[tuple[str, str, list[str]]]) -> None:
        """Locks each folder, unless the worker's marker shows that it is the worker's own."""

        def settle() -> list[bool]:
            shared = [Path(root, marker).exists() for root, marker, _ in folders]
            for number, (root, _, hidden) in enumerate(folders):
                if not shared[number]:
                    self._locks.append(FolderLock(Path(root), lambda: not self._over.is_set()))
                    self._trees.append(Tree(root, hidden))
            return shared

        await channel.tell(await asyncio.to_thread(settle))

    async def do_find(self, channel: Channel, programs: list[str]) -> None:
        await channel.tell(next(filter(None, map(shutil.which, programs)), ""))

    async def do_limit(self, channel: Channel, **limits: Any) -> None:
        async with self._changing:
            running = [each.pid for each in self._keepers if each.returncode is None]
            try:
                await asyncio.to_thread(self._cgroups.limit, ResourceLimits(**limits), running)
            except AgentError as error:
                if error.retryable:
                    raise ValueError(str(error).rstrip(".")) from None
                raise ValueError(f"{error.__context__}. {_LIMIT_ADVICE}") from None
        await channel.tell(True)

    async def do_sync(self, channel: Channel) -> None:
        ours, theirs = socket.socketpair()
        streams = await asyncio.open_unix_connection(sock=ours)
        await asyncio.gather(wire.relay(channel, *streams), asyncio.to_thread(self._sync, theirs))

    def _sync(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError), connection.makefile("rwb") as stream:
            try:
                while True:
                    verb, number = changes.REQUEST.unpack(
                        changes.exactly(stream, changes.REQUEST.size)
                    )
                    (tree := self._trees[number]).reopen()
                    if verb == changes.PULL:
                        changes.send(tree, stream)
                    else:
                        changes.Receiver(tree, stream, _UNBOUNDED, wins=True).run()
                        stream.write(changes.END)
                    stream.flush()
            except (EOFError, ConnectionError):
                pass
            except (OSError, ValueError) as error:
                # The stream is no use in mid-record. The worker reports this with our exit.
                os.write(2, f"The files cannot be synced: {_said(error)}\n".encode())
                os.kill(os.getpid(), signal.SIGTERM)

    async def do_start(
        self, control: Channel, argv: list[str], cwd: str, env: dict[str, str], streams: list[int]
    ) -> None:
        """Answers once it has started, and with its status once its whole tree is dead."""
        if not set(streams) <= self._wire.channels.keys():  # The worker has left already.
            return
        stdin, stdout, stderr = (self._wire.channels[number] for number in streams)
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        self._pipes.add(ours)
        self._tell(ours)

        def kill() -> None:
            if ours in self._pipes:
                self._pipes.remove(ours)
                os.close(ours)

        async def kill_when_told() -> None:
            await control.read()
            kill()

        try:
            try:
                process = await self._kept(theirs, argv, cwd, env)
            finally:
                os.close(theirs)
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            self._spawn(kill_when_told())
            self._spawn(_pass_input(stdin, process.stdin))
            with contextlib.suppress(OSError):
                await control.tell(True)
            await asyncio.gather(
                _pass_output(process.stdout, stdout), _pass_output(process.stderr, stderr)
            )
            await control.tell(await process.wait())
        finally:
            kill()
            stdin.close()

    async def _kept(self, pipe: int, argv: list[str], cwd: str, env: dict[str, str]) -> Process:
        async with self._changing:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", "-c", self._keeper_source),
                *(*map(str, self._cgroups.folders), str(pipe), *argv),
                cwd=cwd,
                env={"PATH": os.environ.get("PATH", os.defpath), **env},
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                pass_fds=[pipe],
                start_new_session=True,
            )
            self._keepers = {process, *(each for each in self._keepers if each.returncode is None)}
        return process

    async def do_listen(self, channel: Channel, path: str | None, shared: bool) -> None:
        """Writes a byte for each connection, which the worker then takes with `accept`."""
        waiting = self._waiting[channel.number] = deque()

        async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            waiting.append((reader, writer))
            with contextlib.suppress(OSError):
                await channel.write(b"+")

        with contextlib.ExitStack() as stack:
            stack.callback(self._waiting.pop, channel.number)
            if path is None:
                server = await asyncio.start_server(connected, "127.0.0.1", 0)
            else:
                address = stack.enter_context(wire.socket_address(Path(path)))
                if shared:  # The worker's own socket is there. It works only on the same machine.
                    (await asyncio.open_unix_connection(address))[1].close()
                    await channel.tell(0)
                    return
                unlink = partial(Path(path).unlink, missing_ok=True)
                unlink()
                server = await asyncio.start_unix_server(connected, address)
                stack.callback(unlink)
            stack.callback(server.close)
            await channel.tell(0 if path else server.sockets[0].getsockname()[1])
            await channel.closed.wait()
            for _, writer in waiting:
                writer.close()

    async def do_accept(self, channel: Channel, listener: int) -> None:
        if waiting := self._waiting.get(listener):
            await wire.relay(channel, *waiting.popleft())


async def _pass_input(channel: Channel, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        await wire.pour(channel, writer)
    channel.close()


async def _pass_output(reader: asyncio.StreamReader, channel: Channel) -> None:
    await wire.feed(reader, channel)
    while await reader.read(wire.CHUNK_BYTES):  # The worker has left, and the kill is on its way.
        pass


def _said(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename!r}" if error.filename else error.strerror
    return str(error)


async def _run(keeper_source: str) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    writer = asyncio.StreamWriter(transport, protocol, None, loop)
    writer.write(wire.GREETING)
    await Guest(wire.Wire(reader, writer), keeper_source).run()
    # No thread or pipe that is stuck may keep a container alive.
    os._exit(0)


def main(keeper_source: str) -> None:
    signal.alarm(0)
    asyncio.run(_run(keeper_source))
