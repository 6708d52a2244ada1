"""Moves files between the product and a session: attachments, context files and artifacts."""

from functools import partial

from longhaul.extensions.agents import PromptFile
from longhaul.runtime.files.artifacts import ARTIFACT_TOOL, Artifacts
from longhaul.runtime.files.overflows import Overflows
from longhaul.runtime.files.prompt_files import Delivery
from longhaul.runtime.files.transfers import Transfers
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.network.dialer import for_grant
from longhaul.runtime.product.reverse_calls import Rpcs
from longhaul.runtime.workspace import Workspace
from longhaul.runtime.workspace.folders import private_paths
from longhaul.settings import Settings
from longhaul_contracts import rpc
from longhaul_contracts.commands import SendPrompt

__all__ = ["ARTIFACT_TOOL", "Files"]


class Files:
    def __init__(
        self,
        journal: JournalClient,
        rpcs: Rpcs,
        workspace: Workspace,
        settings: Settings,
    ) -> None:
        session, private = journal.session, private_paths(settings)
        listed = settings.known_pools[settings.pool].network.allow
        transfers = Transfers(
            journal.payloads, session, rpcs, partial(for_grant, listed, session.tenant)
        )
        self._delivery = Delivery(transfers, journal, workspace)
        self._artifacts = Artifacts(transfers, journal, rpcs, workspace, private)
        self._overflows = Overflows(transfers, journal, rpcs)

    async def deliver(self, prompt: SendPrompt) -> tuple[PromptFile, ...]:
        """Puts the prompt's files on disk or raises `AgentError`; and earlier ones, if it can."""
        return await self._delivery.deliver(prompt)

    async def publish(self, call: rpc.ToolCall) -> rpc.ToolResult:
        """Runs `ARTIFACT_TOOL`, or raises `Refusal`."""
        return await self._artifacts.publish(call)

    async def hand_over_payloads(self, after: int) -> None:
        """Raises nothing but `longhaul.fenced`."""
        await self._overflows.hand_over(after)
