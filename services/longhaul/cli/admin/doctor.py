"""`longhaul doctor`: checks this machine and its settings, and changes nothing."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Literal

import psycopg
from nats.aio.client import Client as Nats

from longhaul.cli import exits, installations
from longhaul.cli.agents.program import described
from longhaul.cli.terminal import plain
from longhaul.client import Client, Refusal
from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import AgentError
from longhaul.log import database
from longhaul.runtime import sandboxes
from longhaul.runtime.management import job_sandbox, run_command
from longhaul.runtime.sandboxes.auto import lacks_bubblewrap
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.settings import Pool, Settings, variables
from longhaul.settings.nats import LOCAL_OPTIONS, nats_options
from longhaul.settings.providers import DESCRIPTORS
from longhaul.stack import programs
from longhaul.stack.address import running_stack
from longhaul_contracts import limits, work
from longhaul_contracts.errors import Code

_LOW_DISK_BYTES = 1024 * limits.MIB
_NO_KEYS = (
    "secret_keys is not set. Unless the journals have it, whoever has the database or a backup can "
    "decrypt sessions' ignored files and homes."
)
Finding = tuple[Literal["ok", "note", "FAIL"], str]

_JOB_SECONDS = 120


async def main(settings: Settings) -> int:
    findings = await asyncio.to_thread(lambda: [*_machine(settings), *check_models(settings)])
    findings += [each async for each in check_agents(settings)]
    findings += [each async for each in check_installation(settings)]
    for level, text in findings:
        print(f"{level:<5}{plain(text)}")
    return exits.FAILED if any(level == "FAIL" for level, _ in findings) else 0


def _machine(settings: Settings) -> Iterator[Finding]:
    git = shutil.which("git")
    yield ("ok", f"git: {git}") if git else ("FAIL", "git is not on the PATH. Install it.")
    if installations.is_remote(settings):
        return
    servers = {"nats-server": programs.find_nats(), "Postgres": programs.find_postgres()}
    for name, program in servers.items():
        missing = f"{name} is not installed; `longhaul up` will fetch it."
        yield ("ok", f"{name}: {program}") if program else ("note", missing)
    data = installations.data_dir(settings)
    nearest = next(each for each in (data, *data.parents) if os.path.exists(each))  # noqa: PTH110
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield (
            "FAIL",
            f"{nearest} is not a folder that you can write to. Choose another with --data.",
        )
    else:
        free = shutil.disk_usage(nearest).free
        text = f"Data folder: {data}, with {free / 1e9:.1f} GB free"
        yield "ok" if free >= _LOW_DISK_BYTES else "note", text


async def check_installation(settings: Settings) -> AsyncIterator[Finding]:
    nats_url, postgres_url = settings.nats_url, settings.postgres_url
    if not installations.is_remote(settings):
        if not (address := running_stack(installations.data_dir(settings))):
            yield "note", "No local stack is running; `longhaul up` starts one."
            return
        if advice := installations.unserved(address, settings.tenant):
            yield "FAIL", advice
            return
        nats_url, postgres_url = address.nats_url, address.postgres_url
    options = nats_options(settings) if installations.is_remote(settings) else LOCAL_OPTIONS
    try:
        async with Client(nats_url, tenant=settings.tenant, timeout=2, **options) as client:
            yield "ok", "NATS answers"
            yield await _workers(client)
    except Refusal as refusal:
        yield "FAIL", refusal.detail
    # A local stack makes its own, and a machine without the database has no use for one.
    if installations.is_remote(settings) and postgres_url and not settings.secret_keys:
        yield "note", _NO_KEYS
    if postgres_url:
        yield await _postgres(postgres_url)


async def _workers(client: Client) -> Finding:
    try:
        workers = [each.name for each in await client.workers()]
    except Refusal:
        if await _has_workers_rights(client.queries.connection):
            return "ok", "The credentials are a worker's, which may not list the workers"
        raise
    none = "No worker is running, so prompts will wait. Start `longhaul serve runtime`."
    return ("ok", f"Workers: {', '.join(workers)}") if workers else ("FAIL", none)


async def _has_workers_rights(connection: Nats) -> bool:
    """Whether NATS has just denied it a request, and yet lets it listen for work."""
    if "permissions violation" not in str(denial := connection.last_error):
        return False
    await connection.subscribe(work.wake_subject("*"))
    await connection.flush()
    return connection.last_error is denial


async def _postgres(url: str) -> Finding:
    options = database.options(url)
    try:
        async with await psycopg.AsyncConnection.connect(url, **options) as connection:
            cursor = await connection.execute(database.statement("read.durability"))
            [(version, fsync, synchronous)] = await cursor.fetchall()
            cursor = await connection.execute(database.statement("server.standbys"))
            [(standbys,)] = await cursor.fetchall()
    except psycopg.Error as error:
        return "FAIL", f"Postgres: {database.first_line(error)}"
    if standbys and synchronous == "local":
        return "FAIL", "Postgres has synchronous_commit local, so a failover can lose an ack."
    if "off" in (fsync, synchronous):
        return "FAIL", "Postgres has fsync or synchronous_commit off, so an ack can be lost."
    where = " to a standby" if standbys else ""
    return "ok", f"Postgres {version} answers, and syncs every commit{where}"


def check_models(settings: Settings) -> Iterator[Finding]:
    """The way from this machine's agents to their models. It blocks."""
    pool = settings.known_pools.get(settings.pool, Pool())
    env = pool.inherited(settings.payload_store)
    if keys := [name for each in DESCRIPTORS for name in variables.keys_of(each, env)]:
        yield "ok", "Model keys: " + ", ".join(f"{name} is set" for name in keys)
    else:
        advice = "so agents here need `longhaul agent sign-in` or the scripted model."
        yield "note", f"Neither ANTHROPIC_API_KEY nor OPENAI_API_KEY is set, {advice}"
    for why in pool.withheld(settings.payload_store):
        yield "note", why
    for name in variables.FILES:
        if name in env and not os.access(env[name], os.R_OK):
            yield "note", f"{name} names a file that cannot be read here."


async def check_agents(settings: Settings) -> AsyncIterator[Finding]:
    """Opens the pool's sandbox, and tries each program in it."""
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
        async with _job_context(settings) as context, job_sandbox.opened(context, []) as sandbox:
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
                _job_context(settings) as context,
                job_sandbox.for_provider(context, name) as sandbox,
            ):
                finding: Finding = "ok", f"{name}: {described(await sandbox.describe())}"
        except AgentError as error:
            finding = "FAIL" if name in configured else "note", f"{name}: {error}"
            if error.code == Code.AGENT_MISSING and (own := pool.programs.get(name)):
                finding = "FAIL", f"{name}: {own} is not a program that can run. {error}"
        yield finding


@contextlib.asynccontextmanager
async def _job_context(settings: Settings) -> AsyncIterator[job_sandbox.JobContext]:
    key, deadline = job_sandbox.new_key(settings.tenant), Deadline(time.monotonic() + _JOB_SECONDS)
    try:
        with tempfile.TemporaryDirectory(prefix="longhaul-", ignore_cleanup_errors=True) as parent:
            async with asyncio.timeout(_JOB_SECONDS):
                yield job_sandbox.JobContext(settings, key, Path(parent, "doctor"), deadline)
    except TimeoutError:
        raise AgentError(Code.AGENT_FAILED, f"Nothing came of it in {_JOB_SECONDS} s.") from None
    except (ExceptionGroup, OSError) as error:
        raise AgentError(Code.AGENT_FAILED, str(first_cause(error))) from None
