"""Runs each repository's `setup`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from longhaul import checkpoints
from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime.output import last_words
from longhaul.runtime.reporter import Reporter
from longhaul.settings import Settings
from longhaul_contracts.bootstrap import BootstrapBody, Repository
from longhaul_contracts.errors import Code


@dataclass(frozen=True)
class Environments:
    settings: Settings
    reporter: Reporter
    body: BootstrapBody
    store: checkpoints.Checkpoints
    # The session's home and workspace.
    places: Mapping[checkpoints.Part, Path]
    # Syncs the sandbox and saves everything, with no event.
    save: Callable[[], Awaitable[checkpoints.Saved]]

    async def set_up(
        self, sandbox: Sandbox, repository: Repository, folder: Path, is_pristine: bool
    ) -> None:
        """`is_pristine` says that the folders are the session's own, and no agent has had them."""
        argv = ["sh", "-c", f"exec </dev/null 2>&1\n{repository.setup}"]
        async with sandbox.start(argv, folder) as process:
            assert process.stdout
            output = await last_words(process.stdout, self.reporter.mask)
            if status := await process.wait():
                message = f"The setup of {repository.root} exited with {status}:\n{output}"
                raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True)
