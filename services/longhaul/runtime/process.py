"""A session's agent on this worker: started when a turn needs it, and kept warm between turns."""

import asyncio
import contextlib
import os

from longhaul.runtime import providers
from longhaul.runtime.agent import Agent, AgentError, Launch, Notice
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.sandboxes.local import Deadline, LocalSandbox
from longhaul.runtime.workspace import Workspace
from longhaul.settings import Settings
from longhaul_contracts import bootstrap, events
from longhaul_contracts.events import CheckpointSaved, CheckpointSkipped


class AgentProcess:
    """Providers hold task groups open, so `ready` and `close` must be called from one task."""

    def __init__(
        self,
        settings: Settings,
        deadline: Deadline,
        reporter: Reporter,
        workspace: Workspace,
        config: bootstrap.Agent,
    ) -> None:
        self.agent: Agent | None = None
        self.workspace = workspace
        # Whether a turn has been given to the agent on this worker.
        self.has_run = False
        self._pool = settings.known_pools[settings.pool]
        self._deadline = deadline
        self._reporter = reporter
        self._config = config
        self._tasks_told: set[str] = set()
        self._stack = contextlib.AsyncExitStack()

    async def ready(self) -> Agent:
        orders = self._reporter.orders
        wanted = {"model": orders.model, "reasoning_effort": orders.reasoning_effort}
        config = self._config.model_copy(update=wanted)
        if self.agent and config == self._config:
            return self.agent
        await self.close()
        provider = await asyncio.to_thread(providers.load, config.provider)
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            **{name: os.environ[name] for name in self._pool.env if name in os.environ},
            **(config.env or {}),
            "HOME": str(self.workspace.home),
        }
        sandbox = LocalSandbox(env, self._deadline)
        await self.workspace.open(provider.conversation, sandbox)
        launch = Launch(
            config=config,
            cwd=self.workspace.cwd,
            home=self.workspace.home,
            sandbox=sandbox,
            program=self._pool.programs.get(config.provider),
            notify=self._notify,
        )
        self.agent = await self._stack.enter_async_context(provider.start(launch))
        self._config = config
        return self.agent

    async def close(self) -> None:
        self.agent = None
        await self._stack.aclose()

    async def settle(self) -> None:
        if self.agent:
            await self.agent.settle()

    async def checkpoint_changes(
        self, turn_id: str | None
    ) -> CheckpointSaved | CheckpointSkipped | None:
        await self.settle()
        return await self.workspace.checkpoint_changes(turn_id)

    async def stop_tasks(self) -> None:
        told, self._tasks_told = self._tasks_told, set(self._reporter.orders.stop_tasks)
        for task_id in self._tasks_told - told:
            if self.agent:
                with contextlib.suppress(AgentError):
                    await self.agent.stop_task(task_id)
            self._notify(events.TaskEnded(task_id=task_id, status="stopped"))

    def _notify(self, notice: Notice) -> None:
        turn = self._reporter.orders.turn
        self._reporter.add(notice.model_copy(update={"turn_id": turn.turn_id if turn else None}))
