"""`longhaul doctor`: checks this machine and its settings, and changes nothing."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator

import psycopg

from longhaul.cli import exits, installations
from longhaul.cli.admin import doctor_agents, doctor_models
from longhaul.cli.admin.doctor_agents import Finding
from longhaul.cli.terminal import plain
from longhaul.client import Client, Refusal
from longhaul.log import database
from longhaul.settings import Settings, tls
from longhaul.stack import programs
from longhaul.stack.address import running_stack
from longhaul_contracts import limits

_LOW_DISK_BYTES = 1024 * limits.MIB
_NO_KEYS = (
    "secret_keys is not set. Unless the journals have it, whoever has the database or a backup can "
    "decrypt sessions' ignored files and homes."
)


async def main(settings: Settings) -> int:
    findings = await asyncio.to_thread(
        lambda: [*_machine(settings), *doctor_models.findings(settings)]
    )
    findings += [each async for each in doctor_agents.findings(settings)]
    findings += [each async for each in _installation(settings)]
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


async def _installation(settings: Settings) -> AsyncIterator[Finding]:
    nats_url, postgres_url = settings.nats_url, settings.postgres_url
    if not installations.is_remote(settings):
        if not (address := running_stack(installations.data_dir(settings))):
            yield "note", "No local stack is running; `longhaul up` starts one."
            return
        if advice := installations.unserved(address, settings.tenant):
            yield "FAIL", advice
            return
        nats_url, postgres_url = address.nats_url, address.postgres_url
    context = tls.for_nats(settings) if installations.is_remote(settings) else None
    try:
        async with Client(nats_url, tenant=settings.tenant, timeout=2, tls=context) as client:
            yield "ok", "NATS answers"
            workers = [each.name for each in await client.workers()]
        none = "No worker is running, so prompts will wait. Start `longhaul serve runtime`."
        yield ("ok", f"Workers: {', '.join(workers)}") if workers else ("FAIL", none)
    except Refusal as refusal:
        yield "FAIL", refusal.detail
    # A local stack makes its own, and a machine without the database has no use for one.
    if installations.is_remote(settings) and postgres_url and not settings.secret_keys:
        yield "note", _NO_KEYS
    if postgres_url:
        yield await _postgres(postgres_url)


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
