"""Configure the data folder's nats-server, and describe the child that runs it."""

import asyncio
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from signal import SIGINT

from longhaul.stack.children import Child, end_leftovers
from longhaul.stack.folder import HOST, State, write_private
from longhaul.stack.programs import ensure_nats

WORKER_PERMISSIONS = {
    "publish": {"allow": ["longhaul._worker.>", "longhaul.*.live.*", "longhaul.*.grant.*"]},
    "subscribe": {"allow": ["longhaul._worker.>", "_INBOX__worker.>"]},
}
# The default of two seconds turns clients away on a busy machine.
LOGIN_SECONDS = 10
GREETING_SECONDS = 2.0


def nats_url(state: State) -> str:
    return f"nats://longhaul:{state.nats_password}@{HOST}:{state.ports['nats']}"


def worker_nats_url(state: State) -> str:
    return f"nats://worker:{state.worker_password}@{HOST}:{state.ports['nats']}"


def authorization(state: State) -> dict[str, object]:
    """The `authorization` block of the server's configuration."""
    worker = {"password": state.worker_password, "permissions": WORKER_PERMISSIONS}
    users = [{"user": "longhaul", "password": state.nats_password}, {"user": "worker", **worker}]
    return {"timeout": LOGIN_SECONDS, "users": users}


async def nats_child(data: Path, state: State, env: Mapping[str, str]) -> Child:
    """nats-server over `data`, not started yet. Fetches the program if need be."""
    program = await ensure_nats()
    port, name = state.ports["nats"], f"longhaul-{secrets.token_hex(4)}"
    settings = {"server_name": name, "host": HOST, "port": port}
    config = data / "nats.conf"
    text = json.dumps({**settings, "authorization": authorization(state)}, indent=2)
    await asyncio.to_thread(write_private, config, text)
    options = ["--config", str(config), "--jetstream", "--store_dir", str(data / "nats")]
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


async def _greets(port: int, name: str) -> bool:
    """Whether our own server listens, which it does only once JetStream has recovered."""
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                return name.encode() in await reader.readline()
    except (OSError, ValueError):
        return False
