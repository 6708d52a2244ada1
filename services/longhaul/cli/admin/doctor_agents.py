"""The part of `longhaul doctor` that opens the pool's sandbox, and tries each program in it."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from longhaul.cli import installations
from longhaul.cli.agents.agent_status import described
from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import AgentError
from longhaul.runtime import sandboxes
from longhaul.runtime.management import job_sandbox, run_command
from longhaul.runtime.sandboxes.auto import lacks_bubblewrap
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.settings import Settings
from longhaul.settings.providers import DESCRIPTORS
from longhaul_contracts.errors import Code

Finding = tuple[Literal["ok", "note", "FAIL"], str]

_SECONDS = 120


async def findings(settings: Settings) -> AsyncIterator[Finding]:
    if not (pool := settings.known_pools.get(settings.pool)):
        yield "FAIL", f"pool is {settings.pool}, which is not among the configured pools."
        return
    if not installations.is_remote(settings):
        settings = settings.model_copy(
            update={"work_dir": installations.data_dir(settings) / "work"}
        )
    if not installations.is_remote(settings) and await asyncio.to_thread(lacks_bubblewrap, pool):
        yield "note", "bubblewrap is not installed; a worker will fetch it when it starts."
    chosen = await asyncio.to_thread(sandboxes.in_force, pool)
    title = (
        f"The {pool.sandbox if chosen == 'none' else chosen} sandbox of the pool {settings.pool}"
    )
    try:
        async with _context(settings) as context, job_sandbox.opened(context, []) as sandbox:
            await run_command.run(sandbox, ["true"], context.cwd, "true", Code.SANDBOX_FAILED)
    except AgentError as error:
        yield "FAIL", f"{title} does not open. {error}"
        return
    yield "ok", f"{title} opens" + ", and confines nothing" * (pool.sandbox == "local")
    if chosen in ("bubblewrap", "landlock"):
        listed = pool.network.allow
        hosts = "public hosts, and those that their sessions name" if listed is None else None
        yield "ok", f"Agents reach their model and {hosts or ', '.join(listed or ['nothing else'])}"
    if not pool.gateway:
        yield "note", "The model gateway is off, so agents hold the model's keys."
    configured = [*pool.programs, *(f"acp:{name}" for name in pool.acp)]
    built_in = [name for name, each in DESCRIPTORS.items() if each.has_program]
    for name in dict.fromkeys([*built_in, *configured]):
        try:
            async with (
                _context(settings) as context,
                job_sandbox.for_provider(context, name) as sandbox,
            ):
                finding: Finding = "ok", f"{name}: {described(await sandbox.describe())}"
        except AgentError as error:
            finding = "FAIL" if name in configured else "note", f"{name}: {error}"
            if error.code == Code.AGENT_MISSING and (own := pool.programs.get(name)):
                finding = "FAIL", f"{name}: {own} is not a program that can run. {error}"
        yield finding


@contextlib.asynccontextmanager
async def _context(settings: Settings) -> AsyncIterator[job_sandbox.JobContext]:
    key, deadline = job_sandbox.new_key(settings.tenant), Deadline(time.monotonic() + _SECONDS)
    try:
        with tempfile.TemporaryDirectory(prefix="longhaul-", ignore_cleanup_errors=True) as parent:
            async with asyncio.timeout(_SECONDS):
                yield job_sandbox.JobContext(settings, key, Path(parent, "doctor"), deadline)
    except TimeoutError:
        raise AgentError(Code.AGENT_FAILED, f"Nothing came of it in {_SECONDS} s.") from None
    except (ExceptionGroup, OSError) as error:
        raise AgentError(Code.AGENT_FAILED, str(first_cause(error))) from None
