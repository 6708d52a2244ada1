"""Runs an agent's commands on the worker's own machine. It confines nothing."""

import asyncio
import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from longhaul.extensions import sandboxes
from longhaul.extensions.agents import AgentError
from longhaul.runtime.sandboxes import keeper
from longhaul.runtime.sandboxes.cgroups import Cgroups
from longhaul.runtime.system.pipes import Process, spawn
from longhaul_contracts import work
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.errors import Code

_KEEPER_EXIT_SECONDS = 5


class Deadline:
    """Until when commands may run, as told to every keeper. Past it, they are frozen."""

    def __init__(self, monotonic: float) -> None:
        self.monotonic = monotonic
        self.has_ended = False
        self._frozen_before_seconds = 0.0
        self._pipes: set[int] = set()
        # The lease's thread moves it too.
        self._lock = threading.Lock()

    @property
    def late_seconds(self) -> float:
        """For how long commands have now been frozen."""
        return 0 if self.has_ended else max(0, time.monotonic() - self.monotonic)

    @property
    def frozen_seconds(self) -> float:
        return self._frozen_before_seconds + self.late_seconds

    def move(self, monotonic: float) -> None:
        with self._lock:
            if not self.has_ended:
                thawed = min(monotonic, time.monotonic())
                self._frozen_before_seconds += max(0, thawed - self.monotonic)
                self._publish(monotonic)

    def end(self) -> None:
        """Kills every command without thawing it, and lets none start again."""
        with self._lock:
            self._frozen_before_seconds, self.has_ended = self.frozen_seconds, True
            self._publish(min(self.monotonic, time.monotonic()) - keeper.FROZEN_SECONDS)

    def _publish(self, monotonic: float) -> None:
        self.monotonic = monotonic
        for pipe in self._pipes:
            self._tell(pipe)

    @contextlib.contextmanager
    def telling(self, pipe: int) -> Iterator[None]:
        try:
            with self._lock:
                self._pipes.add(pipe)
                self._tell(pipe)
            yield
        finally:
            with self._lock:
                self._pipes.remove(pipe)
            os.close(pipe)

    def _tell(self, pipe: int) -> None:
        # A keeper that has gone, or has stopped reading, needs no later deadline.
        with contextlib.suppress(BrokenPipeError, BlockingIOError):
            os.write(pipe, keeper.DEADLINE.pack(self.monotonic))


class LocalSandbox:
    def __init__(self, env: Mapping[str, str], deadline: sandboxes.Deadline) -> None:
        self.env = env
        self.program: Path | None = None
        self._deadline = deadline
        self._cgroups = Cgroups()
        self._keepers: set[Process] = set()
        # So that no command starts unseen while the first limit is being set.
        self._changing = asyncio.Lock()

    async def sync(self, folder: Path | None = None) -> None:
        """There is only one copy."""

    @contextlib.asynccontextmanager
    async def reach(self, address: sandboxes.Address) -> AsyncIterator[sandboxes.Address]:
        yield address

    async def limit(self, limits: ResourceLimits) -> None:
        async with self._changing:
            running = [each.pid for each in self._keepers if each.returncode is None]
            await asyncio.to_thread(self._cgroups.limit, limits, running)

    @contextlib.asynccontextmanager
    async def limited(self, limits: ResourceLimits) -> AsyncIterator[None]:
        """Sets the first limits. Leaving removes whatever any `limit` has created."""
        try:
            await self.limit(limits)
            yield
        finally:
            await asyncio.to_thread(self._cgroups.remove)

    def start(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        fds: Sequence[int] = (),
    ) -> AbstractAsyncContextManager[Process]:
        """Starts a command with piped streams, and with `self.env` and `env` as its only variables.

        Leaving the block kills it and all its descendants. A missing program exits with 127.
        Past the deadline, it starts only once that has moved. It inherits `fds`.
        """
        return self._kept(argv, cwd, self.variables(env), fds)

    @property
    def grants(self) -> object:
        """What a command is given when it starts. A running one does not get what is added."""
        return None

    def variables(self, env: Mapping[str, str] | None) -> dict[str, str]:
        return {"PATH": os.environ.get("PATH", os.defpath), **self.env, **(env or {})}

    @contextlib.asynccontextmanager
    async def _kept(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], fds: Sequence[int] = ()
    ) -> AsyncIterator[Process]:
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        process, streams = None, contextlib.ExitStack()
        try:
            with self._deadline.telling(ours):
                try:
                    async with self._changing:
                        keeping = [sys.executable, "-I", "-S", keeper.__file__]
                        process = await spawn(
                            streams,
                            [*keeping, *map(str, self._cgroups.folders), str(theirs), *argv],
                            work.REPORT_BYTES,
                            cwd=cwd,
                            env=env,
                            pass_fds=[theirs, *fds],
                        )
                        self._keepers.add(process)
                finally:
                    os.close(theirs)
                yield process
        finally:
            with streams, contextlib.suppress(TimeoutError):
                if process:
                    self._keepers.discard(process)
                    async with asyncio.timeout(_KEEPER_EXIT_SECONDS):
                        await process.wait()


def options_of(given: Mapping[str, object]) -> None:
    if given:
        message = (
            f"The sandbox local has no option {min(given)}: it takes none. "
            "Remove the pool's `sandbox_options`, or set its `sandbox`."
        )
        raise AgentError(Code.SANDBOX_FAILED, message)


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: sandboxes.Enclosure) -> AsyncIterator[sandboxes.Sandbox]:
    options_of(enclosure.options)
    sandbox = LocalSandbox(enclosure.env, enclosure.deadline)
    found = next(filter(None, map(shutil.which, enclosure.programs)), None)
    sandbox.program = Path(found) if found else None
    async with sandbox.limited(enclosure.limits):
        yield sandbox
