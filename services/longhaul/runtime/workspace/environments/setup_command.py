"""Runs a repository's `setup` within its time limit, and keeps the end of what it prints."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.system import timeouts
from longhaul.runtime.system.pipes import head
from longhaul_contracts.bootstrap import Repository
from longhaul_contracts.errors import Code
from longhaul_contracts.limits import KIB, MIB

_OUTPUT_CHARS = 8 * KIB
_QUOTED_CHARS = 2 * KIB
# More is kept until it is masked, so that the cut leaves no half of a secret.
_TAIL_BYTES = 64 * KIB
_SCRIPT_SECONDS = 120


@dataclass
class SetupCommand:
    sandbox: Sandbox
    repository: Repository
    folder: Path
    seconds: float
    mask: Mask
    # None until it has been run.
    status: Literal["ok", "error", "timeout"] | None = None
    exit_code: int | None = None
    _tail: bytes = b""

    @property
    def output(self) -> str:
        return self.mask.text(self._tail.decode(errors="replace"))[-_OUTPUT_CHARS:]

    async def run(self) -> None:
        argv = ["sh", "-c", f"exec </dev/null 2>&1\n{self.repository.setup}"]
        async with self.sandbox.start(argv, self.folder) as process:
            assert process.stdout
            try:
                async with timeouts.timeout(self.seconds):
                    while chunk := await process.stdout.read(MIB):
                        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                    self.exit_code = await process.wait()
            except TimeoutError:
                self.status = "timeout"
                raise self._failure(
                    f"ran for more than {self.seconds:g} s, and was stopped. If it needs longer, "
                    "give new sessions a higher setupTimeoutSeconds. It printed"
                ) from None
        self.status = "error" if self.exit_code else "ok"
        if self.exit_code:
            raise self._failure(f"exited with {self.exit_code}")

    def _failure(self, what: str) -> AgentError:
        message = f"The setup of {self.repository.root} {what}:\n{self.output[-_QUOTED_CHARS:]}"
        return AgentError(Code.WORKSPACE_FAILED, message, retryable=True)


async def script(sandbox: Sandbox, folder: Path, text: str, args: Sequence[str] = ()) -> bytes:
    """Runs a short shell script of longhaul's own, and gives what it prints."""
    argv = ["sh", "-c", f"exec </dev/null\n{text}", "sh", *args]
    async with sandbox.start(argv, folder) as process:
        assert process.stdout and process.stderr  # noqa: PT018
        try:
            async with timeouts.timeout(_SCRIPT_SECONDS):
                output, complaint = await asyncio.gather(
                    head(process.stdout, MIB), head(process.stderr, _TAIL_BYTES)
                )
                if not await process.wait():
                    return output
        except TimeoutError:
            complaint = f"a command took more than {_SCRIPT_SECONDS} s".encode()
    why = complaint.decode(errors="replace").partition("\n")[0]
    message = f"A prepared environment cannot be used in this sandbox: {why}"
    raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True)
