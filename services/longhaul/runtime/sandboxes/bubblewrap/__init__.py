"""Runs an agent's commands on the worker's machine, each in namespaces of its own, with `bwrap`."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Address, Enclosure, Sandbox
from longhaul.runtime.deadline import timeout
from longhaul.runtime.pipes import Process
from longhaul.runtime.sandboxes.bubblewrap import doors, installations
from longhaul.runtime.sandboxes.bubblewrap.view import View
from longhaul.runtime.sandboxes.local import LocalSandbox
from longhaul_contracts.errors import Code
from longhaul_contracts.limits import KIB

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    # In a user namespace of its own making, a command could mount its cgroup and lift its limits.
    *("--disable-userns", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--clearenv"),
)
# bwrap itself would exit with 1 for a missing program.
_EXEC = ("/bin/sh", "-c", 'exec "$@"', "sh")
_TRIAL_SECONDS = 30


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    bwrap: str = "bwrap"
    read_only: list[Path] = []
    network: bool = True


class Bubblewrap(LocalSandbox):
    def __init__(self, enclosure: Enclosure, options: Options) -> None:
        """It blocks."""
        super().__init__(enclosure.env, enclosure.deadline)
        if not (bwrap := shutil.which(options.bwrap)):
            raise _failed(
                f"This worker has no {options.bwrap}. Install bubblewrap, or give its path as "
                "`bwrap` in the pool's `sandbox_options`."
            )
        self._bwrap = str(Path(bwrap).absolute())
        self._has_network = options.network
        self._ports: list[int] = []
        found = next(filter(None, map(shutil.which, enclosure.programs)), None)
        self.program = Path(found).absolute() if found else None
        programs = filter(None, (self.program, None if options.network else doors.PYTHON))
        writable = [enclosure.home, *enclosure.folders]
        needed = [path for each in programs for path in installations.needs(each, writable)]
        self._view = View(enclosure, options.read_only, needed)

    @contextlib.asynccontextmanager
    async def reach(self, address: Address) -> AsyncIterator[Address]:
        """Without the network, a port is open to the commands that start from now on."""
        with contextlib.ExitStack() as stack:
            if isinstance(address, int):
                self._ports.append(address)
                stack.callback(self._ports.remove, address)
            yield address

    @contextlib.asynccontextmanager
    async def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
    ) -> AsyncIterator[Process]:
        async with contextlib.AsyncExitStack() as running:
            # The keeper and bwrap run outside, so the session's variables (LD_PRELOAD, say) must
            # not be theirs. Nor may they be on a command line, which every user can read.
            options = [*_ISOLATION, "--chdir", str(cwd)]
            for name, value in self._variables(env).items():
                options += ["--setenv", name, value]
            command, fds = [*_EXEC, *argv], []
            if not self._has_network:
                options.append("--unshare-net")
            with contextlib.ExitStack() as passed:
                if self._ports and not self._has_network:
                    opening = doors.opened(self._ports)
                    prefix, door = await running.enter_async_context(opening)
                    command, fds = [*prefix, *command], [passed.enter_context(door).fileno()]
                try:
                    mounts, folders = self._view.arguments(passed)
                except OSError as error:
                    raise _failed(f"bubblewrap cannot be given a folder: {error}") from None
                fds += [*folders, listed := _in_memory([*options, *mounts], passed)]
                bwrap = [self._bwrap, "--args", str(listed), "--", *command]
                process = await running.enter_async_context(self._kept(bwrap, Path("/"), {}, fds))
            yield process

    async def try_out(self) -> None:
        try:
            async with timeout(_TRIAL_SECONDS), self.start(["true"], Path("/")) as process:
                assert process.stderr
                complaint = (await process.stderr.read(4 * KIB)).decode(errors="replace").strip()
                if not (status := await process.wait()):
                    return
                why = complaint or f"it exited with {status}"
        except TimeoutError:
            why = f"it did not finish within {_TRIAL_SECONDS} s"
        raise _failed(
            f"bubblewrap cannot run a command on this worker: {why}\nIt needs version 0.10 or "
            "later, and a kernel that lets the worker's user create user namespaces."
        )


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: Enclosure) -> AsyncIterator[Sandbox]:
    try:
        options = Options.model_validate(enclosure.options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _failed(
            f"The sandbox option {fault['loc'][0]} is wrong: {fault['msg']}. "
            f"bubblewrap takes {', '.join(Options.model_fields)}."
        ) from None
    try:
        sandbox = await asyncio.to_thread(Bubblewrap, enclosure, options)
    except (OSError, RuntimeError) as error:  # The second is a loop of links.
        raise _failed(f"bubblewrap cannot be given a path: {error}") from None
    await sandbox.try_out()
    async with sandbox.limited(enclosure.limits):
        yield sandbox


def _in_memory(arguments: Sequence[str], stack: contextlib.ExitStack) -> int:
    """A file for `--args`."""
    if any("\0" in each for each in arguments):  # What follows it would be read as an option.
        raise _failed("A variable of the session holds a NUL character. Remove it.")
    file = stack.enter_context(os.fdopen(os.memfd_create("bwrap-arguments"), "w+b"))
    file.writelines(os.fsencode(each) + b"\0" for each in arguments)
    file.seek(0)
    return file.fileno()


def _failed(message: str) -> AgentError:
    return AgentError(Code.SANDBOX_FAILED, message)
