"""A session's agent on this worker: started when a turn needs it, and kept warm between turns."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from longhaul.runtime import providers, workspace
from longhaul.runtime.agent import Agent, Launch, Notice
from longhaul.runtime.sandboxes.local import Deadline, LocalSandbox
from longhaul.settings import Settings
from longhaul_contracts import work
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.subjects import SessionKey


class AgentProcess:
    """Providers hold task groups open, so `ready` and `close` must be called from one task."""

    def __init__(
        self,
        settings: Settings,
        deadline: Deadline,
        session: SessionKey,
        body: BootstrapBody,
        notify: Callable[[Notice], None],
    ) -> None:
        self.agent: Agent | None = None
        self._settings = settings
        self._deadline = deadline
        self._session = session
        self._body = body
        self._notify = notify
        self._config = body.agent
        self._stack = contextlib.AsyncExitStack()

    async def ready(self, orders: work.Orders) -> Agent:
        wanted = {"model": orders.model, "reasoning_effort": orders.reasoning_effort}
        config = self._body.agent.model_copy(update=wanted)
        if self.agent and config == self._config:
            return self.agent
        await self.close()
        settings, pool = self._settings, self._settings.known_pools[self._settings.pool]
        provider = await asyncio.to_thread(providers.load, config.provider)
        work_dir = Path(settings.required("work_dir"))
        folders = await asyncio.to_thread(
            workspace.prepare, work_dir, self._session, self._body, settings.allowed_folders
        )
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            **{name: os.environ[name] for name in pool.env if name in os.environ},
            **(config.env or {}),
            "HOME": str(folders.home),
        }
        launch = Launch(
            config=config,
            cwd=folders.cwd,
            home=folders.home,
            sandbox=LocalSandbox(env, self._deadline),
            program=pool.programs.get(config.provider),
            notify=self._notify,
        )
        self.agent, self._config = await self._stack.enter_async_context(provider(launch)), config
        return self.agent

    async def close(self) -> None:
        self.agent = None
        await self._stack.aclose()
