"""The interface between a worker and the place where an agent's commands run."""

from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol


class Sandbox(Protocol):
    @property
    def env(self) -> Mapping[str, str]: ...

    def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        """Starts a command with piped streams, and with `self.env` and `env` as its only variables.

        Leaving the block kills it and all its descendants. A missing program exits with 127.
        """
