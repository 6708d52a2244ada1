"""Opens the pool's sandbox around a fresh home, to run an agent's program with no session."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from longhaul.extensions.agents import AgentError, Provider
from longhaul.extensions.sandboxes import Deadline, Enclosure, Sandbox
from longhaul.runtime import providers, sandboxes, session_sandbox
from longhaul.runtime.management.installer import installed
from longhaul.runtime.model_gateway.gateway import ModelGateway
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.network.rules import Target
from longhaul.runtime.providers.managed import JobSandbox
from longhaul.runtime.secrets.inherited_files import InheritedFiles
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.workspace import paths
from longhaul.settings import Settings, variables
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.errors import Code
from longhaul_contracts.management import Source
from longhaul_contracts.subjects import SessionKey

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobContext:
    """Where a job runs. `folder` does not exist yet, and is the caller's to remove."""

    settings: Settings
    key: SessionKey
    folder: Path
    deadline: Deadline

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def cwd(self) -> Path:
        return self.folder / "workspace"


def new_key(tenant: str) -> SessionKey:
    """Sandboxes and folders are named after a session, and no real one has this name."""
    return SessionKey.of(tenant, f"management-{uuid.uuid4().hex}")


async def provider_of(settings: Settings, name: str) -> Provider:
    provider = await asyncio.to_thread(providers.load, name, settings.known_pools[settings.pool])
    if not provider.programs:
        raise AgentError(Code.UNSUPPORTED, f"The provider {name} has no program to manage.")
    return provider


@contextlib.asynccontextmanager
async def for_provider(
    context: JobContext, name: str, keys: Mapping[str, str] | None = None
) -> AsyncIterator[JobSandbox]:
    """With `keys`, the program gets them and the pool's model keys. Otherwise, no key."""
    settings = context.settings
    pool, provider = settings.known_pools[settings.pool], await provider_of(settings, name)
    programs = await asyncio.to_thread(session_sandbox.programs_for, settings, name, provider)
    own = await asyncio.to_thread(installed, settings, name)
    async with opened(context, programs, keys, pool.scripts_of(name)) as sandbox:
        if not (program := sandbox.program):
            raise session_sandbox.missing(name, programs)
        source: Source = "path"
        # A path in the pool's `acp` is the operator's too.
        if name in pool.programs or (name.startswith("acp:") and program in provider.programs):
            source = "override"
        elif program == own:
            source = "installed"
        elif program in provider.programs:
            source = "bundled"
        yield JobSandbox(name, sandbox, program, source, context.home, context.cwd)


@contextlib.asynccontextmanager
async def opened(
    context: JobContext,
    programs: Sequence[Path],
    keys: Mapping[str, str] | None = None,
    scripts: Sequence[Path] = (),
) -> AsyncIterator[Sandbox]:
    settings, home, cwd = context.settings, context.home, context.cwd
    pool = settings.known_pools[settings.pool]
    if keys is not None:
        session_sandbox.require_served(settings, context.key.tenant)
    for folder in (context.folder, home, cwd):
        await asyncio.to_thread(folder.mkdir, mode=0o700)
    listed, files = pool.inherited(settings.payload_store), InheritedFiles(settings, home, Mask())
    listed = files.placed(variables.without_keys(listed) if keys is None else listed)
    env: dict[str, str] = {}
    enclosure = Enclosure(
        session=context.key,
        generation=1,
        home=home,
        folders=[cwd],
        env=env,
        programs=programs,
        options=pool.sandbox_options,
        limits=ResourceLimits(memory_mb=pool.memory_mb, cpus=pool.cpus),
        deadline=context.deadline,
        private=paths.private_paths(settings),
        scratch=context.folder,
        scripts=scripts,
    )
    opening = await asyncio.to_thread(sandboxes.load, pool.sandbox)
    async with files.kept(), opening(enclosure) as sandbox, contextlib.AsyncExitStack() as stack:
        wanted = {"LANG": "C.UTF-8", **listed, **(keys or {}), "HOME": str(home)}
        egress = Egress(pool, context.key.tenant, None, home, _logged)
        await stack.enter_async_context(egress.serving(sandbox))
        if pool.gateway:
            gateway = ModelGateway(egress, pool.clouds)
            stack.push_async_callback(gateway.close)
            wanted = await gateway.guard(wanted, sandbox)
        env.update(await egress.variables(wanted, {}))
        yield sandbox


def _logged(_: Target, why: str | None) -> str | None:
    if why:
        _logger.warning("An agent's program was refused a connection. %s", why)
    return why
