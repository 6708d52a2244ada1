"""The folder that a tenant's sessions with one `memory.key` share."""

from longhaul.runtime.reporter import Reporter
from longhaul.runtime.workspace.files import Workspace


class Memory:
    def __init__(self, reporter: Reporter, workspace: Workspace) -> None:
        self._reporter = reporter
        self._workspace = workspace

    async def fetch(self) -> None:
        """Before each turn, and before a turn is resumed."""

    async def merge(self, turn_id: str) -> None:
        """At the end of a turn that the agent ran in, before its checkpoint."""
