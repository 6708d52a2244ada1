"""Connects the Claude SDK to a Claude Code process that the sandbox started."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from claude_agent_sdk import Transport

from longhaul.extensions.sandboxes import Process
from longhaul.runtime import scrub
from longhaul_contracts import limits

Frame = dict[str, Any]

_STDERR_BYTES = 64 * limits.KIB
_EXIT_SECONDS = 2
_STRAY_SECONDS = 10
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class Pipes(Transport):
    """Gives the SDK the control frames, and `receive` the conversation.

    The SDK would queue the conversation while it runs hooks at once. Here a hook starts only
    after `receive` has taken every earlier frame, and a slow `receive` slows the program.
    """

    def __init__(self, process: Process, receive: Callable[[Frame], Awaitable[None]]) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._receive = receive
        self._stderr_tail = b""
        self._stderr_reader: asyncio.Task[None] | None = None
        # Gives what became of the program, or raises what `receive` did.
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    @property
    def stderr_tail(self) -> str:
        return self._stderr_tail.decode(errors="replace")

    async def connect(self) -> None:
        self._stderr_reader = asyncio.create_task(self._read_stderr())

    def is_ready(self) -> bool:
        return not self.ended.done()

    async def write(self, data: str) -> None:
        # The reader is the one to report a program that has gone.
        if not self._stdin.is_closing():
            with contextlib.suppress(ConnectionError):
                self._stdin.write(data.encode())
                await self._stdin.drain()

    async def read_messages(self) -> AsyncIterator[Frame]:
        try:
            while frame := await self._next_frame():
                if str(frame.get("type")).startswith("control_"):
                    yield frame
                    # Lets the hook's task start before a later frame is reported.
                    await asyncio.sleep(0)
                else:
                    await self._receive(frame)
        except asyncio.IncompleteReadError:
            await self.exited()
            code = self._process.returncode
            self.ended.set_result("closed its output" if code is None else f"exited with {code}")
        except TimeoutError:
            self.ended.set_result("printed something that is not its protocol")
        except asyncio.LimitOverrunError:
            self.ended.set_result("wrote a message too large to read")
        except Exception as error:
            self.ended.set_exception(error)

    async def _next_frame(self) -> Frame:
        """Passes over stray lines, such as a wrapper script's greeting, if a frame soon follows."""
        if not (frame := _parse(await self._stdout.readuntil())):
            async with asyncio.timeout(_STRAY_SECONDS):
                while not frame:
                    await asyncio.sleep(0)  # A flood of lines never waits otherwise.
                    frame = _parse(await self._stdout.readuntil())
        return frame

    async def end_input(self) -> None:
        self._stdin.close()

    async def exited(self) -> None:
        """Waits briefly for the program's exit and its last words."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await self._process.wait()
                if self._stderr_reader:
                    await asyncio.wait([self._stderr_reader])

    async def close(self) -> None:
        if self._stderr_reader:
            self._stderr_reader.cancel()

    async def _read_stderr(self) -> None:
        while data := await self._stderr.read(_STDERR_BYTES):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]


def _parse(line: bytes) -> Frame:
    """A line that is no frame reads as an empty one."""
    try:
        value = json.loads(line.decode(errors="replace"))
    except (RecursionError, ValueError):
        return {}
    if _ESCAPED_SURROGATE.search(line):
        value = scrub.data(value)
    return value if isinstance(value, dict) else {}
