"""The interface between a worker and the place where a session's commands run.

A session's folders have the same paths on the worker and in the sandbox. They may be the same
files, or two copies that `sync` keeps alike.
"""

from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.subjects import SessionKey

# A loopback TCP port, or the path of a Unix socket in the session's home.
Address = TypeVar("Address", int, Path)


class Process(Protocol):
    """As much of `asyncio.subprocess.Process` as a sandbox must give."""

    @property
    def stdin(self) -> StreamWriter | None:
        """The command may exit at any moment, so `write` must drop what comes too late."""

    @property
    def stdout(self) -> StreamReader | None: ...

    @property
    def stderr(self) -> StreamReader | None: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


class Deadline(Protocol):
    """Until when the session is surely this worker's. Past it, nothing may run in the sandbox.

    A sandbox may kill its commands then. One whose `OpenSandbox` has `freezes = True` stops them
    instead, continues them if the deadline moves past the present, and kills them, still stopped,
    once it is 600 s old. After a fence it moves back by that much.
    """

    monotonic: float

    def telling(self, pipe: int) -> AbstractContextManager[None]:
        """Writes each new deadline to the pipe as a native double, and closes it afterwards."""


@dataclass(frozen=True)
class Enclosure:
    """What a sandbox is opened for. It lasts until the session leaves this worker."""

    session: SessionKey
    generation: int
    home: Path
    # The workspace, and any folders of the user's own. With the home, all that may be written.
    folders: Sequence[Path]
    # The worker keeps it current. It has no PATH, unless the session sets one.
    env: Mapping[str, str]
    # Where the agent's program may be, best first: absolute paths, or names to find on the PATH.
    programs: Sequence[Path]
    # The pool's `sandbox_options`.
    options: Mapping[str, Any]
    limits: ResourceLimits
    deadline: Deadline
    # What a confining sandbox must hide even if it lies in a folder that it shows.
    private: Sequence[Path] = ()
    # A folder of the worker's for temporary files, which goes when the session's files do.
    scratch: Path | None = None
    # Files of the worker's that the agent's command line names, such as its script.
    scripts: Sequence[Path] = ()


class Sandbox(Protocol):
    """Its methods report a fault as `AgentError`, with `longhaul.sandbox-failed`."""

    @property
    def env(self) -> Mapping[str, str]: ...

    @property
    def program(self) -> Path | None:
        """The first of the enclosure's `programs` that can run here."""

    def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        """Starts a command with piped streams, and with `self.env` and `env` as its only variables.

        The command sees what the worker has written so far, and once the block is left the worker
        sees what it wrote. Leaving kills it and all its descendants. A missing program exits with
        127.
        """

    async def sync(self, folder: Path | None = None) -> None:
        """Lets each side see what the other has written: in that folder, or in all of them."""

    def reach(self, address: Address) -> AbstractAsyncContextManager[Address]:
        """Gives the address at which commands reach a server of the worker's.

        A socket keeps its path. Leaving this after the sandbox has closed does no harm.
        """

    async def limit(self, limits: ResourceLimits) -> None:
        """For all of its commands together, running or not."""


# Entering raises `AgentError` if this sandbox cannot be had; there is no weaker one in its place.
OpenSandbox = Callable[[Enclosure], AbstractAsyncContextManager[Sandbox]]
