"""Configure the data folder's nats-server, and describe the child that runs it."""

import asyncio
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from signal import SIGHUP, SIGINT

from longhaul.stack import nats_accounts
from longhaul.stack.children import Child, end_leftovers
from longhaul.stack.data_folder import HOST, FolderState, tenant_passwords, write_private
from longhaul.stack.programs import ensure_nats

# The default of two seconds turns clients away on a busy machine.
LOGIN_SECONDS = 10
GREETING_SECONDS = 2.0
_STORE = "nats"
_USERS_FILE = "nats-users.conf"


def nats_url(state: FolderState) -> str:
    return f"nats://longhaul:{state.nats_password}@{HOST}:{state.ports['nats']}"


def worker_nats_url(state: FolderState) -> str:
    return f"nats://worker:{state.worker_password}@{HOST}:{state.ports['nats']}"


async def nats_child(data: Path, state: FolderState, env: Mapping[str, str]) -> Child:
    """nats-server over `data`, not started yet. Fetches the program if need be."""
    program = await ensure_nats()
    port, name = state.ports["nats"], f"longhaul-{secrets.token_hex(4)}"
    config = data / "nats.conf"
    await asyncio.to_thread(write_private, config, _configuration(name, port, data / _STORE))
    options = ["--config", str(config)]
    ending = " ".join(["nats-server", *options])

    def tidy() -> None:
        # Without a parent-death signal, the server of a killed supervisor still has the store.
        end_leftovers(os.getuid(), lambda command: command.endswith(ending))
        _write_users(data, state, admitted := tenant_passwords(data))
        nats_accounts.move_streams(
            data / _STORE, [*nats_accounts.with_streams(data / _STORE), *admitted]
        )

    return Child(
        "nats",
        [str(program.path), *options],
        env,
        data / "logs" / "nats.log",
        stop_signal=SIGINT,
        is_ready=lambda: _greets(port, name),
        tidy=tidy,
    )


async def admit(
    nats: Child, data: Path, state: FolderState, tenants: Mapping[str, str], is_new: bool
) -> None:
    """Have the server take exactly these tenants from now on.

    A new account takes a restart: its streams may have to move, and at a reload nats-server 2.9
    leaves its imports dead.
    """
    if is_new:
        await nats.stop()
    await asyncio.to_thread(_write_users, data, state, tenants)
    await nats.start()  # One that is restarting may have read the file already.
    if not is_new:  # A reload can refuse a client that is just logging in.
        nats.signal(SIGHUP)


def _configuration(name: str, port: int, store: Path) -> str:
    """JetStream is set here, because a reload turns it off if only a flag has turned it on."""
    escaped = "".join(f"\\x{byte:02x}" for byte in bytes(store))  # A path may hold any byte.
    return (
        f'server_name: "{name}"\n'
        f'listen: "{HOST}:{port}"\n'
        f'jetstream: {{store_dir: "{escaped}"}}\n'
        f"authorization: {{timeout: {LOGIN_SECONDS}}}\n"
        f'include "{_USERS_FILE}"\n'
    )


def _write_users(data: Path, state: FolderState, tenants: Mapping[str, str]) -> None:
    """A tenant whose credentials are revoked keeps its account, where its streams are."""
    known = dict.fromkeys(nats_accounts.with_streams(data / _STORE)) | dict(tenants)
    block = nats_accounts.accounts(state.nats_password, state.worker_password, known)
    write_private(data / _USERS_FILE, f"accounts: {json.dumps(block, indent=2)}\n")


async def _greets(port: int, name: str) -> bool:
    """Whether our own server listens, which it does only once JetStream has recovered."""
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                return name.encode() in await reader.readline()
    except (OSError, ValueError):
        return False
