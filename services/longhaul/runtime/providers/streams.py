"""The standard streams of an agent that speaks JSON, one frame a line."""

import asyncio
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Process
from longhaul.runtime.providers import failures
from longhaul.runtime.reports import sanitize
from longhaul_contracts import limits

_STDERR_BYTES = 64 * limits.KIB
_STDERR_LAG_SECONDS = 0.1
_EXIT_SECONDS = 2
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class Broken(Exception):
    """No more can be read. Its text says what the agent did, as in "exited with 3"."""


class Streams:
    """`title` names the agent in errors, which quote none of the secrets in `env`."""

    def __init__(self, process: Process, title: str, env: Mapping[str, str]) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self.stdin, self._stdout = process.stdin, process.stdout
        self._process, self._title, self._env = process, title, env
        self._stderr_tail = b""
        self._listening = asyncio.create_task(self._listen(process.stderr))

    async def line(self, most_bytes: int) -> bytes:
        """Raises `Broken` at the end of the output."""
        if line := await read_line(self._stdout, most_bytes):
            return line
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await self._process.wait()
                await asyncio.wait([self._listening])
        code = self._process.returncode
        raise Broken("closed its output" if code is None else f"exited with {code}")

    async def drain(self) -> None:
        with contextlib.suppress(ConnectionError):  # The reader reports an agent that has gone.
            await self.stdin.drain()

    async def wait_for_stderr(self) -> None:
        """Standard error has a pipe of its own, and may lag."""
        await asyncio.wait([self._listening], timeout=_STDERR_LAG_SECONDS)

    def failure(self, what: str) -> AgentError:
        """An error that says what the agent did, with the tail of its standard error."""
        stderr_tail = self.redacted(self._stderr_tail.decode(errors="replace"))
        return failures.of_program(self._title, what, stderr_tail)

    def redacted(self, text: str) -> str:
        return failures.redacted(text, self._env)

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(_STDERR_BYTES):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]


async def read_line(stream: asyncio.StreamReader, most_bytes: int) -> bytes:
    """Gives nothing at the end. The stream's own limit is its sandbox's, and may be 64 KiB."""
    line = bytearray()
    while not line.endswith(b"\n"):
        try:
            line += await stream.readuntil()
        except asyncio.LimitOverrunError as error:
            line += await stream.readexactly(error.consumed)
        except asyncio.IncompleteReadError:
            return b""
        if len(line) > most_bytes:
            raise Broken(f"sent a line of more than {most_bytes // limits.MIB} MiB")
    return bytes(line)


def parse(line: bytes) -> dict[str, Any]:
    """A line that holds no JSON object reads as an empty one."""
    try:
        value = json.loads(line.decode(errors="replace"))
    except (RecursionError, ValueError):
        return {}
    if _ESCAPED_SURROGATE.search(line):
        value = sanitize.data(value)
    return value if isinstance(value, dict) else {}
