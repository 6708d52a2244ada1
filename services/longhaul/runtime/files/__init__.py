"""Moves files between the product and a session: attachments, context files and artifacts."""

from longhaul.client.payloads import Payloads
from longhaul.extensions.agents import PromptFile
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.rpcs import Rpcs
from longhaul.runtime.workspace import Workspace
from longhaul_contracts import bootstrap, rpc
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import SessionBound

ARTIFACT_TOOL = bootstrap.Tool(
    name=bootstrap.ARTIFACT_TOOL,
    description="Publish a file of the workspace, so that the user can download it.",
    input_schema={"type": "object"},
)


class Files:
    def __init__(
        self,
        payloads: Payloads,
        reporter: Reporter,
        rpcs: Rpcs,
        workspace: Workspace,
        bound: SessionBound,
    ) -> None:
        pass

    async def deliver(self, command_id: str, prompt: SendPrompt) -> tuple[PromptFile, ...]:
        if prompt.attachments or prompt.context_files:
            raise Refusal(Code.INVALID_FILE, "Files are not supported.")
        return ()

    async def publish(self, call: rpc.ToolCall) -> rpc.ToolResult:
        raise Refusal(Code.INVALID_FILE, "Artifacts are not supported.")

    async def hand_over_payloads(self, after: int) -> None:
        pass
