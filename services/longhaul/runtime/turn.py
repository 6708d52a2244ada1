"""Runs one turn on this worker, from its prompt to its push.

The steps are: prepare the workspace, have the agent work under a watchdog, check its work, commit,
checkpoint, push and report the end. The checkpoint comes before the push, so a worker that takes
over in between restores the same commit, and pushing it again is harmless. A turn that the worker
must leave is *suspended*: it is checkpointed, and stays open in the log for the next worker.

Work that fails its checks goes back to the agent, for another *attempt*. A `session.exec` has its
command in the agent's place, and a `session.push` has nothing there.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longhaul.exception_groups import first_cause
from longhaul.extensions import TurnEnd
from longhaul.extensions.agents import AgentError, Prompt, TurnResult
from longhaul.extensions.sandboxes import Sandbox
from longhaul.observability.tracing import TurnSpans, TurnTrace
from longhaul.runtime import turn_failures, turn_opening
from longhaul.runtime.agent import SessionAgent
from longhaul.runtime.commands.shell import Commands, Rejection
from longhaul.runtime.context import prompts, structured_output
from longhaul.runtime.context.notices import Notices
from longhaul.runtime.context.resume_note import ResumeNote
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.reports import sanitize
from longhaul.runtime.reports.activity import Activity
from longhaul.runtime.reports.deltas import DeltaPublisher
from longhaul.runtime.reports.usage_meter import UsageMeter
from longhaul.runtime.repositories import Target
from longhaul.runtime.secrets.session_secrets import AgentConfig
from longhaul.runtime.turn_log import Opening, TurnLog
from longhaul.runtime.watchdog import Slot, Stopped, Watchdog
from longhaul.settings import Settings
from longhaul.settings.variables import Cloud, clouds_in
from longhaul_contracts import events, work
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.commands import Check, Exec, PushWork, SendPrompt, TurnCommand
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Failure

_SANDBOX_SUSPECT = (Code.SANDBOX_FAILED, Code.AGENT_FAILED, Code.INTERNAL)
_ATTEMPTS_WITH_CHECKS = 3


@dataclass(frozen=True)
class TurnContext:
    """What a session gives each of its turns."""

    settings: Settings
    body: BootstrapBody
    journal: JournalClient
    slot: Slot
    notices: Notices
    # The first turn that gets so far restores the workspace. Later ones get the same agent.
    # It is told whether the turn needs the model.
    open_agent: Callable[[bool], Awaitable[tuple[SessionAgent, AgentConfig]]]

    @cached_property
    def clouds(self) -> list[Cloud]:
        """Those that are switched on for the session's agent."""
        settings = self.settings
        inherited = settings.known_pools[settings.pool].inherited(settings.payload_store)
        return clouds_in(inherited | (self.body.agent.env or {}))


class TurnRun:
    def __init__(
        self,
        context: TurnContext,
        agent: SessionAgent | None,
        orders: work.TurnOrders,
        command: TurnCommand,
        traceparent: str | None,
    ) -> None:
        settings, body, journal = context.settings, context.body, context.journal
        self.id = orders.turn_id
        self._context, self._journal, self._orders = context, journal, orders
        self._command = command
        # Hooks are given an empty one in a turn with no model.
        self._body = command if isinstance(command, SendPrompt) else prompts.empty(command.user)
        self._prompt = prompts.for_agent(orders.prompt, self._body)
        trace = TurnTrace(
            parent=traceparent,
            tenant=journal.session.tenant,
            session_id=body.session_id,
            turn_id=self.id,
            started_seq=orders.started_seq,
            agent=body.agent.provider,
            model=journal.orders.latest.model,
            clouds=context.clouds,
        )
        self._spans = TurnSpans(
            trace.attempt(settings.worker_name, journal.orders.latest.generation),
            model=trace.model,
            prompt=self._prompt.text,
            content=journal.mask.text if settings.trace_content else None,
            is_lost=lambda: journal.fence.is_fenced,
        )
        self._live = DeltaPublisher(journal, body.session_id, self.id, settings.worker_name)
        self._meter, self._activity = UsageMeter(self.id, journal, settings.prices), Activity()
        self._watchdog = Watchdog(
            settings,
            journal,
            context.slot,
            self._activity,
            self._stop_tasks,
            body.agent.turn_timeout_seconds,
        )
        # How far the turn has come, which decides what must be done at its end.
        self._agent = agent
        self._sandbox: Sandbox | None = None
        self._checks: Sequence[Check] = ()
        self._target: Target | None = None
        self._has_worked = False
        # Logged together with the turn's end.
        self._last_call: events.ToolCompleted | None = None
        self._log: TurnLog | None = None
        self._has_ended_spans = False

    async def run(self) -> bool:
        """Gives whether the turn has ended. Otherwise it is left for another worker."""
        try:
            traced = self._journal.reports.traced(self._spans.traceparent)
            with traced, self._spans.named_in_the_log():
                return await self._finish(await self._work())
        finally:
            self._context.slot.mark_idle(False)

    def end_spans(self, result: TurnResult) -> None:
        if not self._has_ended_spans:
            self._has_ended_spans = True
            error_code = result.error.code if result.error else None
            self._spans.end(error_code, self._meter.used, result.text)

    async def _work(self) -> TurnResult:
        if self._orders.tick_at_ms is not None:  # Other sessions may have spent what it shares.
            checked = (await self._journal.reports.commit(work.Tick())).turn
            if not checked or checked.interrupting:
                return TurnResult("interrupted")
        code, watchdog = Code.INTERNAL, self._watchdog
        try:
            async with asyncio.TaskGroup() as tasks:
                others = tasks.create_task(self._live.run()), tasks.create_task(watchdog.run())
                agent, config = await self._context.open_agent(self._needs_model)
                self._agent = agent
                self._sandbox = sandbox = await agent.prepare(config, self._needs_model)
                await self._prepare_workspace(agent, sandbox)
                if self._needs_model:
                    code = Code.AGENT_FAILED
                    result = await self._attempts(agent, sandbox)
                else:
                    result = await self._without_model(agent, sandbox)
                for task in others:
                    task.cancel()
        except Exception as raised:
            if isinstance(stopped := first_cause(raised), Stopped):
                result = stopped.result
                if watchdog.agent or not self._has_worked:  # Otherwise it stopped a command.
                    await self._stop_agent()
            else:
                result = TurnResult("failed", error=await self._stop_agent_for(raised, code))
        return _failed(result, watchdog.verdict) if watchdog.verdict else result

    @property
    def _needs_model(self) -> bool:
        return isinstance(self._command, SendPrompt)

    async def _prepare_workspace(self, agent: SessionAgent, sandbox: Sandbox) -> None:
        body, repositories = self._body, agent.repositories
        if isinstance(self._command, PushWork):
            self._target = repositories.target_of(self._command)
        elif self._needs_model:
            checks = body.checks
            if earlier := self._orders.last_prompt:
                command, _ = await prompts.command(self._context.journal, earlier)
                assert isinstance(command, SendPrompt)
                checks = command.checks
            self._checks = (self._context.body.agent.checks or ()) if checks is None else checks
        await repositories.begin_turn(sandbox, self.id, body.user, bool(self._checks), self._target)
        self._prompt = replace(self._prompt, files=await agent.files.deliver(body))
        if self._prompt.files and not self._orders.resumed:
            # A rewind or a fork at the turn's first call keeps the prompt, and so needs its files.
            self._journal.reports.add(*await agent.workspace.checkpoint_changes(None))
        await agent.memory.fetch()
        # A hook must not undo what the agent has done in this turn.
        if not (self._orders.resumed and agent.workspace.holds_work_of(self.id)):
            await agent.hooks.before_turn(body)

    async def _without_model(self, agent: SessionAgent, sandbox: Sandbox) -> TurnResult:
        resume = await self._resumed(agent)
        self._has_worked = True
        agent.work_without_model()
        if not isinstance(self._command, Exec):
            return TurnResult("completed")
        commands = Commands(self._new_log(agent, self._prompt), sandbox, agent.workspace)
        has_started = bool(resume and resume.has_executed)
        result, self._last_call = await commands.execute(self._command, has_started)
        return result

    async def _resumed(self, agent: SessionAgent) -> ResumeNote | None:
        orders = self._orders
        return await turn_opening.read_log(agent.workspace, orders) if orders.resumed else None

    async def _attempts(self, agent: SessionAgent, sandbox: Sandbox) -> TurnResult:
        """Has the agent work until its checks pass and its output fits, or attempts run out."""
        most = self._body.attempts or self._context.body.agent.attempts
        most = most or (_ATTEMPTS_WITH_CHECKS if self._checks else 1)
        is_judged = self._checks or (most > 1 and self._body.output_schema is not None)
        resume = await self._resumed(agent)
        retry = resume.retry if resume else None
        while True:
            attempt = retry.attempt if retry else 1
            if resume and resume.is_checking:
                self._has_worked = True
                agent.work_without_model()
                result = TurnResult("completed", resume.last_text)
            else:
                result = await self._run_agent(agent, sandbox, retry, resume)
            if result.status != "completed" or not is_judged:
                return result
            if stopping := self._watchdog.stopping:  # The agent was asked to stop, and was done.
                return replace(result, status=stopping.status)
            self._watchdog.watch(None)
            passed = resume.checks_passed if resume else 0
            if not (rejection := await self._judge(agent, sandbox, result, attempt, passed)):
                return result
            if not (orders := self._current_orders()) or orders.interrupting:
                return replace(result, status="interrupted")
            if rejection.is_final or attempt >= most or orders.blocked:
                return replace(result, status="failed", error=rejection.failure)
            resume = None
            retry = events.TurnRetried(
                turn_id=self.id,
                attempt=attempt + 1,
                attempts=most,
                error=rejection.error,
                output=rejection.output,
            )
            await self._journal.reports.commit(retry)

    async def _judge(
        self, agent: SessionAgent, sandbox: Sandbox, result: TurnResult, attempt: int, passed: int
    ) -> Rejection | None:
        # A worker that takes over from here on goes to the checks, and not back to the agent.
        with self._activity.working():
            await agent.settle()
            self._journal.reports.add(*await agent.workspace.checkpoint_changes(self.id))
        commands = Commands(self._new_log(agent, self._prompt), sandbox, agent.workspace)
        if rejection := await commands.check(self._checks, attempt, passed):
            return rejection
        if (schema := self._body.output_schema) is not None:
            checked = await structured_output.checked(self._with_text(result), schema)
            return Rejection(checked.error) if checked.error else None
        return None

    async def _run_agent(
        self,
        agent: SessionAgent,
        sandbox: Sandbox,
        retry: events.TurnRetried | None,
        resume: ResumeNote | None,
    ) -> TurnResult:
        """`resume` is set if an earlier worker began this attempt."""
        is_under_way = retry or not self._prompt.command_id
        process = (is_under_way and agent.running) or await agent.start(sandbox)
        notices, schema = self._context.notices, self._body.output_schema
        attempt = retry.attempt if retry else 1
        opening = await turn_opening.gather(agent, self._orders, notices, schema, attempt, resume)
        prompt = prompts.for_retry(self._prompt, retry) if retry else self._prompt
        self._log = log = self._new_log(agent, prompt, opening)
        with agent.tools.serving(log):
            await agent.workspace.sync()
            self._watchdog.watch(process)
            self._has_worked = True
            result = await agent.run(log)
        await self._meter.close(result)
        return result

    def _new_log(
        self, agent: SessionAgent, prompt: Prompt, opening: Opening | None = None
    ) -> TurnLog:
        return TurnLog(
            self.id,
            prompt,
            opening or Opening([]),
            agent.workspace,
            agent.settle,
            self._context.notices,
            self._activity,
            self._live,
            self._spans,
            self._meter,
        )

    def _with_text(self, result: TurnResult) -> TurnResult:
        text = result.text or (self._log.last_text if self._log else "")
        return replace(result, text=self._journal.mask.text(sanitize.text(text)))

    async def _finish(self, result: TurnResult) -> bool:
        journal, agent = self._journal, self._agent
        result = self._with_text(result)
        try:
            if (schema := self._body.output_schema) is not None:
                result = await structured_output.checked(result, schema)
            if agent:
                result = await self._deliver(agent, result)
        except Exception as raised:
            # The session stays here, since this disk may have the only copy of the turn's work.
            failure = await self._stop_agent_for(raised, Code.INTERNAL)
            result = replace(result, status="failed", error=result.error or failure)
            await turn_failures.save_files(agent, journal, self.id)
        if result.status == "suspended":
            self.end_spans(result)
            return False
        if (orders := self._current_orders()) and (orders.wary or orders.budgeted):
            await journal.reports.flushed()  # The last reports may bring the model a notice.
        if self._needs_model:
            self._context.notices.end_turn(self._current_orders())
        error = agent.explained(result.error) if agent and result.error else result.error
        if self._last_call:
            journal.reports.add(self._last_call)
        await journal.reports.commit(
            work.TurnEnded(
                turn_id=self.id,
                status=result.status,
                text=result.text,
                output=result.output,
                error=error,
            )
        )
        self.end_spans(result)
        if agent:
            if result.error and result.error.code in _SANDBOX_SUSPECT:
                with turn_failures.logged(journal, "Closing the sandbox failed"):
                    await agent.close_sandbox()
            await agent.files.hand_over_payloads(self._orders.started_seq)
        return True

    async def _deliver(self, agent: SessionAgent, result: TurnResult) -> TurnResult:
        """Commits, checkpoints and pushes."""
        sandbox, repositories, ran = self._sandbox, agent.repositories, self._has_worked
        await agent.settle()
        if ran and agent.workspace.folders.notice_vanished():  # Nothing is committed or pushed.
            await agent.stop()
            return await self._checkpointed(agent, replace(result, status="suspended"))
        if result.status == "suspended":
            await agent.stop()
        if sandbox and (result.status == "suspended" or not ran):
            await repositories.pause(sandbox)
        if result.status == "suspended" or not sandbox:
            return await self._checkpointed(agent, result)
        end = TurnEnd(self._body, result.status, result.text)
        is_completed = result.status == "completed"
        delivers = is_completed if self._checks or self._target else self._needs_model
        pushes: list[events.RepositoryPushed | events.RepositoryFailed] = []
        if ran:
            await agent.workspace.sync_if_possible()
            result = await _unless_refused(agent.hooks.sync_workspace(end), result)
            await agent.memory.merge(self.id)
            if self._target or not delivers:
                await repositories.pause(sandbox)
        if ran and delivers:
            message = self._command.message if isinstance(self._command, PushWork) else None
            pushes += await repositories.commit(
                sandbox, self._body, result.text, self._target, message
            )
        result = await self._checkpointed(agent, result)
        for each in pushes:
            self._journal.reports.add(each)
        if ran and delivers:
            pushes += await repositories.push(sandbox)
        if self._target and result.status == "completed":
            result = await _pushed(agent, sandbox, self._target, pushes)
        end = replace(end, status="failed" if result.error else end.status, pushes=pushes)
        return await _unless_refused(agent.hooks.after_turn(end), result)

    async def _checkpointed(self, agent: SessionAgent, result: TurnResult) -> TurnResult:
        if not agent.has_worked:
            return result
        self._journal.reports.add(*await agent.workspace.checkpoint(self.id, is_last=True))
        if (why := agent.workspace.failure) and result.status == "completed":
            message = f"The turn's work is only on this worker's disk. {why}"
            return _failed(result, AgentError(Code.CHECKPOINT_FAILED, message))
        return result

    def _current_orders(self) -> work.TurnOrders | None:
        return self._journal.orders.latest.for_turn(self.id)

    async def _stop_tasks(self) -> None:
        if self._agent:
            await self._agent.stop_tasks()

    async def _stop_agent(self) -> None:
        if self._agent:
            await self._agent.stop()

    async def _stop_agent_for(self, raised: Exception, code: Code) -> Failure:
        if turn_failures.is_fenced(raised):
            raise raised
        failure = turn_failures.failure(raised, self._journal, code)
        with turn_failures.logged(self._journal, "Stopping the agent failed"):
            await self._stop_agent()
        return failure


async def _pushed(
    agent: SessionAgent,
    sandbox: Sandbox,
    target: Target,
    pushes: Sequence[events.RepositoryPushed | events.RepositoryFailed],
) -> TurnResult:
    """The outcome of a `session.push`."""
    match pushes:
        case [events.RepositoryFailed(error=error)]:
            return TurnResult("failed", error=error)
        case [events.RepositoryPushed(sha=str(pushed))]:
            sha: str | None = pushed
        case _:
            try:
                sha = await agent.repositories.remote_tip(sandbox, target)
            except AgentError as unreachable:
                return _failed(TurnResult("failed"), unreachable)
    return TurnResult("completed", output={"sha": sha, "branch": target[1], "root": target[0].root})


async def _unless_refused(hooks: Awaitable[None], result: TurnResult) -> TurnResult:
    try:
        await hooks
    except Refusal as refusal:
        return result if result.error else _failed(result, AgentError(refusal.code, refusal.detail))
    return result


def _failed(result: TurnResult, error: AgentError) -> TurnResult:
    failure = Failure(code=error.code, message=sanitize.text(str(error)), retryable=error.retryable)
    return replace(result, status="failed", error=failure)
