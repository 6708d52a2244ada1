"""Opens a session's sandbox on this worker, and keeps its variables and limits current."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path

from longhaul.extensions.agents import AgentError, Provider
from longhaul.extensions.sandboxes import Enclosure, Sandbox
from longhaul.runtime import management, sandboxes
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.management.installer import PACKAGES
from longhaul.runtime.model_gateway.gateway import ModelGateway
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.sandboxes.confined import Confined
from longhaul.runtime.secrets.inherited_files import InheritedFiles
from longhaul.runtime.workspace import Workspace, folders
from longhaul.settings import Settings, agent_folders, variables
from longhaul_contracts.bootstrap import Agent
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure

_KILLED = f"exited with {128 + signal.SIGKILL}"

_logger = logging.getLogger(__name__)


class SessionSandbox:
    """`open` and `close` must be called from one task."""

    def __init__(
        self, settings: Settings, reporter: Reporter, workspace: Workspace, egress: Egress
    ) -> None:
        self.pool = settings.known_pools[settings.pool]
        self._settings = settings
        self._egress = egress
        self._reporter = reporter
        self._workspace = workspace
        self._env: dict[str, str] = {}
        # Old keys to the current one, since one may be replaced while a turn's are gathered.
        self._replaced: dict[str, str] = {}
        self._limits = ResourceLimits()
        self._gateway = ModelGateway(egress, self.pool.clouds) if self.pool.gateway else None
        self._files = InheritedFiles(settings, workspace.home, reporter.mask)
        self._stack = contextlib.AsyncExitStack()

    @property
    def inherited(self) -> dict[str, str]:
        listed = self.pool.inherited(self._settings.payload_store)
        concealed = self._files.placed(self.concealed(listed, "operator"))
        # `work_dir` may lie in a repository, which git must not take for the session's.
        defaults = {"LANG": "C.UTF-8", "GIT_CEILING_DIRECTORIES": str(self._workspace.own.parent)}
        return {**defaults, **concealed, "HOME": str(self._workspace.home)}

    def concealed(self, env: Mapping[str, str], owner: str) -> Mapping[str, str]:
        """For variables that a session may cite: behind a gateway, it cites a placeholder."""
        self._reporter.mask.add_variables(env)
        return self._gateway.conceal(env, owner) if self._gateway else env

    def concealed_chatgpt(self, token: str, is_products: bool) -> str:
        """For an open sandbox. Gives what Codex is to have for its sign-in's access token."""
        owners = self._env if is_products else os.environ
        return self._gateway.conceal_chatgpt(token, owners) if self._gateway else token

    @property
    def env(self) -> Mapping[str, str]:
        """The variables of the open sandbox."""
        return self._env

    def replace_key(self, name: str, value: str, owner: str) -> str:
        """For an open sandbox. Gives what the agent is to have, which is never what it had."""
        self._reporter.mask.add(value)
        value = self._gateway.replace(name, value, owner) if self._gateway else value
        self._replaced = dict.fromkeys([*self._replaced, self._env[name]], value)
        self._env[name] = value
        return value

    async def open(self, provider: Provider, agent: Agent, env: Mapping[str, str]) -> Sandbox:
        """Gives the same sandbox for as long as it works."""
        require_served(self._settings, self._reporter.session.tenant)
        limits = self._allowed(self._reporter.orders.limits or ResourceLimits())
        if not (sandbox := self._workspace.sandbox):
            try:
                sandbox = await self._open(agent.provider, provider, limits)
            except BaseException:
                await self.close()
                raise
        else:
            await self._files.refresh()
            if limits != self._limits:
                await sandbox.limit(limits)
        self._limits = limits
        env = {variable: self._replaced.get(value, value) for variable, value in env.items()}
        guarded = await self._gateway.guard(env, sandbox) if self._gateway else env
        servers = (each.url for each in (agent.mcp_servers or {}).values() if each.url)
        await self._egress.admit(*servers, *variables.model_urls(agent.env or {}))
        guarded = await self._egress.variables(guarded, agent.env or {})
        self._env.clear()
        self._env.update(guarded)
        return sandbox

    def explained(self, failure: Failure) -> Failure:
        """Names the causes that an agent's program cannot know."""
        gateway, provider = self._gateway, self._workspace.bound.body.agent.provider
        is_refused = failure.code == Code.MODEL_AUTHENTICATION
        if is_refused and gateway and (why := gateway.why_refused(provider)):
            return failure.model_copy(update={"message": why})
        # The kernel ends what is over a memory limit with SIGKILL, and says no more.
        if not ((limit := self._limits.memory_mb) and _KILLED in failure.message):
            return failure
        message = (
            f"The agent was killed, most likely by the session's memory limit of {limit} MiB. "
            f"Raise it with agent.configure, up to the pool's memory_mb. {failure.message}"
        )
        return Failure(code=failure.code, message=message, retryable=False)

    async def close(self) -> None:
        self._workspace.sandbox = None
        try:
            await self._stack.aclose()
        except AgentError as error:  # No turn is left to fail, and the session must still leave.
            why = self._reporter.mask.text(str(error))
            _logger.warning(
                "The sandbox of %s did not close: %s", self._reporter.session.token, why
            )

    async def _open(self, name: str, provider: Provider, limits: ResourceLimits) -> Sandbox:
        settings, workspace = self._settings, self._workspace
        for why in self.pool.withheld(settings.payload_store):
            _logger.warning("%s", why)
        programs = await asyncio.to_thread(programs_for, settings, name, provider)
        own, *users = await workspace.place(provider.conversation)
        enclosure = Enclosure(
            session=self._reporter.session,
            generation=self._reporter.orders.generation,
            home=workspace.home,
            folders=[own, *users],
            env=self._env,
            programs=programs,
            options=self.pool.sandbox_options,
            limits=limits,
            deadline=self._reporter.deadline,
            private=await asyncio.to_thread(folders.hidden_from_agent, settings, users),
            scratch=workspace.private,
            scripts=self.pool.scripts_of(name),
        )
        for folder in users if self.pool.sandbox != "local" else ():
            self._stack.enter_context(agent_folders.given_to_agent(folder))
        await self._stack.enter_async_context(self._files.kept())
        opening = await asyncio.to_thread(sandboxes.load, self.pool.sandbox)
        sandbox = await self._stack.enter_async_context(opening(enclosure))
        if programs and not sandbox.program:
            raise missing(name, programs)
        await self._stack.enter_async_context(self._egress.serving(sandbox))
        if isinstance(sandbox, Confined):
            allowed = workspace.allowed_folders
            for folder in users:
                needed = await asyncio.to_thread(folders.needed_by_git, folder, allowed)
                for path, writable in needed.items():
                    with contextlib.suppress(AgentError):  # As when the home is a repository.
                        await sandbox.share(path, writable=writable)
        if self._gateway:
            self._stack.push_async_callback(self._gateway.close)
        workspace.sandbox = sandbox
        return sandbox

    def _allowed(self, asked: ResourceLimits) -> ResourceLimits:
        most = {"memory_mb": self.pool.memory_mb, "cpus": self.pool.cpus}
        lowest = {
            name: min(filter(None, (most[name], value)), default=None) for name, value in asked
        }
        return asked.model_copy(update=lowest)


def require_served(settings: Settings, tenant: str) -> None:
    """The binder refuses such a session, unless its settings differ or the session is older."""
    if not settings.known_pools[settings.pool].serves(tenant):
        message = f"The pool {settings.pool} does not serve the tenant {tenant}. Use another pool."
        raise AgentError(Code.UNKNOWN_POOL, message)


def programs_for(settings: Settings, name: str, provider: Provider) -> list[Path]:
    """Where to look, best first. An operator's own program has no stand-in. It blocks."""
    if own := settings.known_pools[settings.pool].programs.get(name):
        return [own if len(own.parts) == 1 else own.absolute()]
    installed = management.installed(settings, name)
    return [installed, *provider.programs] if installed else list(provider.programs)


def missing(name: str, programs: list[Path]) -> AgentError:
    install = f", or run `longhaul agent install {name}`" if name in PACKAGES else ""
    message = (
        f"The program of {name} is missing: the sandbox has no {' or '.join(map(str, programs))}. "
        f"Set its path in the pool's `programs`{install}."
    )
    return AgentError(Code.AGENT_MISSING, message)
