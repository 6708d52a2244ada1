"""A session's agent on this worker: started when a turn needs it, and kept warm between turns."""

import asyncio
import contextlib
import os

from longhaul.extensions.agents import Agent, AgentError, Launch, Notice, Provider
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime import management
from longhaul.runtime.context.notices import Notices
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.product.hooks import Hooks
from longhaul.runtime.product.reverse_calls import Rpcs
from longhaul.runtime.product.tools import ProductTools
from longhaul.runtime.secrets.credentials import Credentials
from longhaul.runtime.session_sandbox import SessionSandbox
from longhaul.runtime.workspace import Clone, Reports, Workspace, memory, skills
from longhaul_contracts import events, work


class AgentProcess:
    """Providers hold task groups open, so `ready` and `close` must be called from one task."""

    def __init__(
        self,
        reporter: Reporter,
        workspace: Workspace,
        enclosing: SessionSandbox,
        rpcs: Rpcs,
        credentials: Credentials,
        hooks: Hooks,
        product: ProductTools,
        notices: Notices,
    ) -> None:
        self.agent: Agent | None = None
        self.workspace = workspace
        self.product = product
        self.notices = notices
        # Set by `open`.
        self.sandbox: Sandbox
        self._provider: Provider
        # Whether a turn has been given to the agent on this worker.
        self.has_run = False
        self._reporter = reporter
        self.enclosing = enclosing
        self._rpcs = rpcs
        self._credentials = credentials
        self._hooks = hooks
        # As bound; as this turn needs it; and as the running agent has it.
        self._bound = self._wanted = self._launched = workspace.bound.body.agent
        self._rules_seq: int | None = None
        self._loan = management.AgentTokens(reporter, rpcs, enclosing)
        self._tasks_told: set[str] = set()
        self._stack = contextlib.AsyncExitStack()

    async def open(self, clone: Clone) -> None:
        """Makes the sandbox and the workspace ready for a turn."""
        name, enclosing = self._bound.provider, self.enclosing
        if not self.agent:
            self._provider = await asyncio.to_thread(self._hooks.provider, name, enclosing.pool)
            await self._loan.start(name)
        inherited = {**self._loan.variables, **enclosing.inherited}
        citable = {"PATH": os.environ.get("PATH", os.defpath), **inherited}
        self._wanted = await self._credentials.filled_in(self._bound, citable)
        env = {**inherited, **(self._wanted.env or {}), "HOME": inherited["HOME"]}
        self.sandbox = await enclosing.open(self._provider, self._wanted, env)
        await self.workspace.set_up(self.sandbox, clone)

    async def ready(self) -> Agent:
        """Starts the agent, or starts it again if its settings or credentials have changed."""
        orders = self._reporter.orders
        instructions = await self._hooks.instructions(self._wanted.instructions or "")
        config = self._wanted.model_copy(
            update={
                "model": orders.model,
                "reasoning_effort": orders.reasoning_effort,
                "instructions": memory.with_instructions(self.workspace, instructions),
            }
        )
        if self.agent and (config, orders.rules_seq) == (self._launched, self._rules_seq):
            return self.agent
        await self.close()
        if orders.rules_seq:
            rules, _ = await self._reporter.event(orders.rules_seq)
            assert isinstance(rules, events.GuardsConfigured)
            self.product.operator_policy, self._rules_seq = rules.policy, orders.rules_seq
        await self.product.gather_tools()
        for skipped in await skills.install(self.workspace, self._provider, self.enclosing.pool):
            self._notify(skipped)
        if not self.has_run and (note := memory.place_note(self.workspace)):
            self.notices.add(note)
        launch = Launch(
            config=config,
            cwd=self.workspace.cwd,
            home=self.workspace.home,
            sandbox=self.sandbox,
            program=self.sandbox.program,
            notify=self._notify,
            product=self.product,
            wake=self._wake,
            sign_in=self._loan if self._loan.is_used else None,
            workspace=self.workspace.own,
            trusted=self.enclosing.pool.trust,
            memory=memory.folder_of(self.workspace),
        )
        self.agent = await self._stack.enter_async_context(self._provider.start(launch))
        self._launched = config
        return self.agent

    async def close(self) -> None:
        self.agent = None
        await self._stack.aclose()

    async def give_up_sandbox(self) -> None:
        """The next turn opens another, from the files as the worker last saw them."""
        await self.close()
        await self.enclosing.close()

    async def settle(self) -> None:
        if self.agent:
            await self.agent.settle()

    async def checkpoint_changes(self, turn_id: str) -> Reports:
        await self.settle()
        return await self.workspace.checkpoint_changes(turn_id)

    async def stop_tasks(self) -> None:
        told, self._tasks_told = self._tasks_told, set(self._reporter.orders.stop_tasks)
        for task_id in self._tasks_told - told:
            if self.agent:
                with contextlib.suppress(AgentError):
                    await self.agent.stop_task(task_id)
            self._notify(events.TaskEnded(task_id=task_id, status="stopped"))

    async def _wake(self) -> bool:
        reporter, ending = self._reporter, self._reporter.turn_id
        await reporter.until(lambda _: not ending or reporter.turn_id != ending)
        turn = (await reporter.commit(work.Woke())).turn
        return turn is not None and turn.prompt is None

    def _notify(self, notice: Notice) -> None:
        self._reporter.add(notice.model_copy(update={"turn_id": self._reporter.turn_id}))
