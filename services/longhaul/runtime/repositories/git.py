"""Runs git in the session's sandbox, since a repository's config and hooks are the agent's."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime import scrub
from longhaul.runtime.masking import Mask
from longhaul.runtime.output import head, last_words
from longhaul.runtime.rpcs import RpcFailed
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal

T = TypeVar("T")

_OUTPUT_BYTES = 64 * limits.KIB
_HURRIED_SECONDS = 5
_ENV = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_EDITOR": ":",
}
# Housekeeping goes on in the background, where the sandbox would kill it halfway.
_OPTIONS = ("-c", "gc.auto=0", "-c", "maintenance.auto=false")


class GitError(Exception):
    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


async def bounded(
    work: Callable[[], Awaitable[T]], hurry: Callable[[], Awaitable[object]] = asyncio.Future
) -> T:
    """Whatever goes wrong is a `GitError`, but for the loss of the session.

    Once `hurry` has returned, the work has only a few more seconds.
    """
    loop = asyncio.get_running_loop()
    seconds, hurried = limits.GIT_SECONDS, asyncio.ensure_future(hurry())
    try:
        async with asyncio.timeout(seconds) as timeout:

            def shorten(_: object) -> None:
                nonlocal seconds
                with contextlib.suppress(RuntimeError):  # The work has ended, or is out of time.
                    timeout.reschedule(loop.time() + _HURRIED_SECONDS)
                    seconds = _HURRIED_SECONDS

            hurried.add_done_callback(shorten)
            try:
                return await work()
            finally:
                hurried.cancel()
    except TimeoutError:
        raise GitError(f"git took more than {seconds:g} s, and was stopped.") from None
    except AgentError as error:
        raise GitError(str(error), retryable=error.retryable) from None
    except (OSError, Refusal) as error:
        if getattr(error, "code", None) == Code.FENCED and not isinstance(error, RpcFailed):
            raise
        raise GitError(scrub.text(str(error))) from None


@dataclass(frozen=True)
class Git:
    sandbox: Sandbox
    folder: Path
    mask: Mask
    # With the repository named, git does not settle for one that lies around the folder.
    options: Sequence[str] = ("--git-dir=.git",)
    env: Mapping[str, str] = field(default_factory=dict)

    async def run(self, *args: str, input: str = "") -> str:
        """Gives the start of the output, or raises `GitError`."""
        argv = ["git", *_OPTIONS, *self.options, *args]
        async with self.sandbox.start(argv, self.folder, {**_ENV, **self.env}) as process:
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            if not process.stdin.is_closing():  # As a sandbox from another package may leave it.
                process.stdin.write(input.encode())
                process.stdin.close()
            output, complaint = await asyncio.gather(
                head(process.stdout, _OUTPUT_BYTES), last_words(process.stderr, self.mask)
            )
            if status := await process.wait():
                raise GitError(f"git {args[0]} exited with {status}:\n{complaint.strip()}")
        return output.decode(errors="replace").removesuffix("\n")

    async def commits(self, *names: str) -> list[str | None]:
        """The commit that each name stands for, if any."""
        asked = "".join(f"{each}^{{commit}}\n" for each in names)
        found = await self.run("cat-file", "--batch-check=%(objectname)", input=asked)
        return [None if " " in line else line for line in found.split("\n")]
