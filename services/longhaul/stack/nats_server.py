"""Configure the data folder's nats-server, and describe the child that runs it."""

import asyncio
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from signal import SIGHUP, SIGINT

from longhaul.stack.children import Child, end_leftovers
from longhaul.stack.folder import HOST, State, write_private
from longhaul.stack.permissions import tenant_user, worker_user
from longhaul.stack.programs import ensure_nats

# The default of two seconds turns clients away on a busy machine.
LOGIN_SECONDS = 10
GREETING_SECONDS = 2.0
_USERS_FILE = "nats-users.conf"


def nats_url(state: State) -> str:
    return f"nats://longhaul:{state.nats_password}@{HOST}:{state.ports['nats']}"


def worker_nats_url(state: State) -> str:
    return f"nats://worker:{state.worker_password}@{HOST}:{state.ports['nats']}"


def authorization(state: State, tenants: Mapping[str, str]) -> dict[str, object]:
    """The `authorization` block of the server's configuration, given the tenants' passwords."""
    users = [
        {"user": "longhaul", "password": state.nats_password},
        worker_user(state.worker_password),
        *(tenant_user(*each) for each in tenants.items()),
    ]
    return {"timeout": LOGIN_SECONDS, "users": users}


async def nats_child(
    data: Path, state: State, tenants: Mapping[str, str], env: Mapping[str, str]
) -> Child:
    """nats-server over `data`, not started yet. Fetches the program if need be."""
    program = await ensure_nats()
    port, name = state.ports["nats"], f"longhaul-{secrets.token_hex(4)}"
    config = data / "nats.conf"
    await asyncio.to_thread(write_private, config, _configuration(name, port, data / "nats"))
    await asyncio.to_thread(_write_users, data, state, tenants)
    options = ["--config", str(config)]
    ending = " ".join(["nats-server", *options])
    return Child(
        "nats",
        [str(program.path), *options],
        env,
        data / "logs" / "nats.log",
        stop_signal=SIGINT,
        is_ready=lambda: _greets(port, name),
        # Without a parent-death signal, the server of a killed supervisor still has the store.
        tidy=lambda: end_leftovers(os.getuid(), lambda command: command.endswith(ending)),
    )


async def admit(nats: Child, data: Path, state: State, tenants: Mapping[str, str]) -> None:
    """Have the server take exactly these tenants from now on. Other connections stay open."""
    await asyncio.to_thread(_write_users, data, state, tenants)
    await nats.start()  # One that is restarting may have read the file already.
    nats.signal(SIGHUP)


def _configuration(name: str, port: int, store: Path) -> str:
    """JetStream is set here, because a reload turns it off if only a flag has turned it on."""
    escaped = "".join(f"\\x{byte:02x}" for byte in bytes(store))  # A path may hold any byte.
    return (
        f'server_name: "{name}"\n'
        f'listen: "{HOST}:{port}"\n'
        f'jetstream: {{store_dir: "{escaped}"}}\n'
        f'include "{_USERS_FILE}"\n'
    )


def _write_users(data: Path, state: State, tenants: Mapping[str, str]) -> None:
    block = json.dumps(authorization(state, tenants), indent=2)
    write_private(data / _USERS_FILE, f"authorization: {block}\n")


async def _greets(port: int, name: str) -> bool:
    """Whether our own server listens, which it does only once JetStream has recovered."""
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                return name.encode() in await reader.readline()
    except (OSError, ValueError):
        return False
