"""A session's git repositories: cloning, tokens, and each turn's commit and push."""

from pathlib import Path
from typing import Self

from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime.credentials import Credentials
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.rpcs import Rpcs
from longhaul.runtime.workspace import Workspace
from longhaul_contracts.bootstrap import BootstrapBody, Repository
from longhaul_contracts.commands import SendPrompt, User
from longhaul_contracts.events import RepositoryFailed, RepositoryPushed


class Repositories:
    def __init__(
        self,
        body: BootstrapBody,
        workspace: Workspace,
        reporter: Reporter,
        rpcs: Rpcs,
        credentials: Credentials,
    ) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def clone(self, sandbox: Sandbox, repository: Repository, root: Path) -> None:
        pass

    async def begin_turn(self, sandbox: Sandbox, user: User | None) -> None:
        pass

    async def commit(
        self, sandbox: Sandbox, prompt: SendPrompt, summary: str
    ) -> list[RepositoryFailed]:
        return []

    async def push(self, sandbox: Sandbox) -> list[RepositoryPushed | RepositoryFailed]:
        return []
