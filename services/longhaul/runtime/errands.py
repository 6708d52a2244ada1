"""What is done around the agent's part of a turn: before it starts, and after it has finished."""

from collections.abc import Awaitable
from dataclasses import replace

from longhaul.extensions import TurnEnd
from longhaul.extensions.agents import AgentError, PromptFile, TurnResult
from longhaul.runtime.agent import AgentProcess
from longhaul.runtime.files import Files
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.product.hooks import Hooks
from longhaul.runtime.reports import sanitize
from longhaul.runtime.repositories import Repositories
from longhaul.runtime.workspace.memory import Memory
from longhaul_contracts import events, work
from longhaul_contracts.commands import SendPrompt
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Failure


class Errands:
    def __init__(
        self,
        reporter: Reporter,
        process: AgentProcess,
        files: Files,
        repositories: Repositories,
        hooks: Hooks,
    ) -> None:
        self._reporter = reporter
        self._process = process
        self._files = files
        self._repositories = repositories
        self._hooks = hooks
        self._memory = Memory(reporter, process.workspace)
        self._opened: str | None = None

    async def before(self, turn: work.TurnOrders, prompt: SendPrompt) -> tuple[PromptFile, ...]:
        await self._process.open(self._repositories.clone)
        self._opened = turn.turn_id
        await self._repositories.begin_turn(self._process.sandbox, turn.turn_id, prompt.user)
        files = await self._files.deliver(prompt)
        await self._memory.fetch()
        # A preparer must not undo what the agent has done in this turn.
        if not (turn.resumed and self._process.workspace.holds_work_of(turn.turn_id)):
            await self._hooks.before_turn(prompt)
        return files

    async def after(
        self, turn_id: str, prompt: SendPrompt, result: TurnResult, ran: bool
    ) -> TurnResult:
        """Commits, checkpoints and then pushes, so that a takeover pushes the same commit again."""
        process, repositories = self._process, self._repositories
        await process.settle()
        if ran and process.workspace.notice_vanished():  # Nothing is merged, committed or pushed.
            await process.close()
            return await self._checkpointed(turn_id, replace(result, status="suspended"))
        if result.status == "suspended":
            await process.close()
        if self._opened == turn_id and (result.status == "suspended" or not ran):
            await repositories.pause(process.sandbox)
        if result.status == "suspended" or self._opened != turn_id:
            return await self._checkpointed(turn_id, result)
        end = TurnEnd(prompt, result.status, result.text)
        pushes: list[events.RepositoryPushed | events.RepositoryFailed] = []
        if ran:
            await process.workspace.sync_if_possible()
            result = await _unless_refused(self._hooks.sync_workspace(end), result)
            await self._memory.merge(turn_id)
            pushes += await repositories.commit(process.sandbox, prompt, result.text)
        result = await self._checkpointed(turn_id, result)
        for each in pushes:
            self._reporter.add(each)
        if ran:
            pushes += await repositories.push(process.sandbox)
        end = replace(end, status="failed" if result.error else end.status, pushes=pushes)
        return await _unless_refused(self._hooks.after_turn(end), result)

    async def ended(self, turn: work.TurnOrders) -> None:
        await self._files.hand_over_payloads(turn.started_seq)

    async def _checkpointed(self, turn_id: str, result: TurnResult) -> TurnResult:
        # Until an agent has been told what its restored conversation lacks, the old one must stand.
        if not self._process.has_run:
            return result
        workspace = self._process.workspace
        self._reporter.add(*await workspace.checkpoint(turn_id, is_last=True))
        if workspace.failure and result.status == "completed":
            message = f"The turn's work is only on this worker's disk. {workspace.failure}"
            return failed(result, AgentError(Code.CHECKPOINT_FAILED, message))
        return result


async def _unless_refused(hooks: Awaitable[None], result: TurnResult) -> TurnResult:
    try:
        await hooks
    except Refusal as refusal:
        return result if result.error else failed(result, AgentError(refusal.code, refusal.detail))
    return result


def failed(result: TurnResult, error: AgentError) -> TurnResult:
    failure = Failure(code=error.code, message=sanitize.text(str(error)), retryable=error.retryable)
    return replace(result, status="failed", error=failure)
