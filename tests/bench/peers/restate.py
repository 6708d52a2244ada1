"""Restate's server, on its own log with fsync. A session is a virtual object.

An event or a step is a `ctx.run`, which returns once it is durable. Batched events are state
writes, which the SDK sends without waiting. `app` is the service that Granian runs.
"""

import asyncio
import contextlib
import json
import platform
import re
import uuid
from functools import partial

import restate

from tests.bench.peers import processes
from tests.bench.work import BATCH, TEXT
from tests.ports import free_ports
from tests.programs import npm_program

_VERSION = "1.8.1"

_session = restate.VirtualObject("Session")


async def _tool() -> str:
    return TEXT


@_session.handler()
async def steps(context: restate.ObjectContext, count: int) -> None:
    for _ in range(count):
        await context.run_typed("tool", _tool)


@_session.handler()
async def batched(context: restate.ObjectContext, count: int) -> None:
    for number in range(count):
        if (number + 1) % BATCH:
            context.set(str(number), TEXT)
        else:
            await context.run_typed("tool", _tool)


@_session.handler()
async def message(context: restate.ObjectContext, text: str) -> None:
    assert text == TEXT


app = restate.app([_session])


class Refused(Exception):
    pass


class _Http:
    """Posts JSON on kept connections. httpx would add a millisecond to each call, and aiohttp,
    once installed, is loaded by nats-py in each of longhaul's processes."""

    def __init__(self, address):
        self._address, self._idle = address.split(":"), []

    async def post(self, path, body, header=""):
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        )
        data = json.dumps(body)
        head = f"host: localhost\r\ncontent-type: application/json\r\ncontent-length: {len(data)}"
        writer.write(f"POST {path} HTTP/1.1\r\n{header}{head}\r\n\r\n{data}".encode())
        answer = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", answer)
        text = await reader.readexactly(int(length[1]) if length else 0)
        self._idle.append((reader, writer))
        if not answer.startswith(b"HTTP/1.1 2"):
            raise Refused(answer + text)

    def close(self):
        for _, writer in self._idle:
            writer.close()


class Restate:
    def __init__(self, http):
        self._http = http
        self.events = self.steps = partial(self._prepare, "steps")
        self.batched_events = partial(self._prepare, "batched")

    async def _call(self, key, handler, body, header=""):
        await self._http.post(f"/Session/{key}/{handler}", body, header)

    async def _prepare(self, handler, sessions, each):
        keys = [uuid.uuid4().hex for _ in range(sessions)]
        return lambda: asyncio.gather(*(self._call(key, handler, each) for key in keys))

    async def inboxes(self, sessions, each):
        keys = [uuid.uuid4().hex for _ in range(sessions)]

        async def send(session):
            once = f"idempotency-key: {uuid.uuid4().hex}\r\n"
            await self._call(keys[session], "message/send", TEXT, once)

        # An object takes its calls in order, so one that does nothing ends after those sent before.
        return send, lambda: asyncio.gather(*(self._call(key, "steps", 0) for key in keys))


@contextlib.asynccontextmanager
async def start(postgres_url, folder):
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    package = f"@restatedev/restate-server-{platform.system().lower()}-{machine}"
    program = npm_program(package, _VERSION, "bin/restate-server")
    node, ingress, admin, service = (f"127.0.0.1:{port}" for port in free_ports(4))
    server = [program, "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1"]
    # Fewer than its 24 partitions make larger batches, on a machine with few cores.
    server += ["--bind-address", node, "--listen-mode", "tcp", "--default-num-partitions", 1]
    env = {"INGRESS__BIND_ADDRESS": ingress, "ADMIN__BIND_ADDRESS": admin, "LOG_FILTER": "error"}
    env = {f"RESTATE_{key}": value for key, value in {**env, "DISABLE_TELEMETRY": "true"}.items()}
    worker = processes.python("granian", "--interface", "asgi", "--http", 2, "--loop", "uvloop")
    worker += ["--port", service.partition(":")[2], "--workers", processes.WORKERS]
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(processes.running(server, folder, **env))
        await stack.enter_async_context(processes.running([*worker, f"{__name__}:app"], folder))
        manager, caller = (
            stack.enter_context(contextlib.closing(_Http(a))) for a in (admin, ingress)
        )
        register = partial(manager.post, "/deployments", {"uri": f"http://{service}"})
        peer = Restate(caller)
        for attempt in register, await peer.steps(1, 1):
            await processes.once_up(attempt, (OSError, Refused))
        yield peer
