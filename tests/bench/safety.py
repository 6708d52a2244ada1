"""What confinement costs, and how little one session's input can slow another."""

import asyncio
import contextlib
import json
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

from longhaul import Client, Refusal
from longhaul.scripted.model import serve_model
from longhaul.stack.local import run_stack
from longhaul_contracts import events, limits
from tests import hard_inputs
from tests.bench.figures import Figure
from tests.git_server import git_server
from tests.runtime.sessions import ALLOW, play, shell

SANDBOXES = ("local", "bubblewrap", "landlock")
STARTS = 7
DOWNLOAD_BYTES = 1 << 30
# It is not the sandbox's own loopback address, so the proxy is asked for it.
HOST = "127.0.0.2"


async def until_first_call(client, **body):
    started = time.perf_counter()
    session = await client.open(policy=ALLOW, **body)
    turn = await play(session, {"shell": "true"})
    async for event in turn:
        if isinstance(event.payload, events.ToolCompleted):
            seconds = time.perf_counter() - started
    await session.stop()
    return 1000 * seconds


@contextlib.contextmanager
def zeros():
    """A server that answers every request with a great many."""

    def answer():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(
                        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % DOWNLOAD_BYTES
                    )
                    for _ in range(DOWNLOAD_BYTES // len(block)):
                        connection.sendall(block)

    block = bytes(limits.MIB)
    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"{HOST}:{listener.getsockname()[1]}"


async def confinement(_stack, rounds):
    starts, speeds = {}, {}
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="longhaul-bench-")))
        model, entry = await stack.enter_async_context(serve_model()), stack.enter_context(zeros())
        git = await stack.enter_async_context(git_server(folder / "remote"))
        git.tokens.add("")
        repositories = [{"root": "app", "url": git.create("app", {"README": "a"})}]
        kinds = {
            "Claude Code": {"agent": "claude"},
            "a clone": {"agent": "scripted", "repositories": repositories},
        }
        for name in SANDBOXES:
            pool = {"sandbox": name, "gateway": name != "local"}
            if name != "local":
                pool["network"] = {"allow": [entry, git.origin.partition("//")[2]]}
            env = {**model.env, "LONGHAUL_POOLS": json.dumps({"default": pool})}
            async with (
                run_stack(folder / name, workers=1, env=env) as running,
                Client(running.address.nats_url) as client,
            ):
                for kind, body in kinds.items():
                    times = [await until_first_call(client, **body) for _ in range(STARTS + 1)]
                    starts[kind, name] = times[1:]
                session = await client.open(agent="scripted", policy=ALLOW)
                for how, flag in ("plain HTTP", ""), ("a tunnel", "-p"):
                    get = f"curl -sf {flag} -o /dev/null -w '%{{speed_download}}' http://{entry}"
                    speeds[how, name] = [
                        float(await shell(session, get)) / 1e6 for _ in range(rounds)
                    ]
    rows = []
    for kind in kinds:
        rows.append(Figure(f"a start with {kind}, under local", starts[kind, "local"], "ms"))
        for name in SANDBOXES[1:]:
            added = [each - statistics.median(starts[kind, "local"]) for each in starts[kind, name]]
            rows.append(Figure(f"  {name} adds", added, "ms", at_most=100))
    rows.append(Figure("a download on loopback", direct := speeds["plain HTTP", "local"], "MB/s"))
    least = min(200, statistics.median(direct) / 2)
    for how, name in (key for key in speeds if key[1] != "local"):
        rows.append(Figure(f"  under {name}, as {how}", speeds[how, name], "MB/s", at_least=least))
    return rows


async def neighbours(stack, rounds):
    """The slowest ack of a session that sends commands one after another meanwhile."""
    tool = {"name": "t", "description": "", "inputSchema": {"type": "object", "x": [0.5] * 30_000}}
    rules = {"allow": [f"shell(a{n} *b*c)" for n in range(200)], "otherwise": "deny"}

    async def turn(text, policy=ALLOW, **options):
        session = await client.open(agent="scripted", policy=policy)
        await (await session.prompt(text, **options)).result()

    inputs = {
        "a schema of 600 patterns": lambda n: turn(
            "{}", output_schema={**hard_inputs.PATTERNS, "title": n}
        ),
        "a wrong output, 7 unions deep": lambda _: turn(
            json.dumps(hard_inputs.NESTED), output_schema=hard_inputs.UNION
        ),
        "a bootstrap of 30,000 numbers": lambda _: client.open(agent="scripted", tools=[tool]),
        "20,000 commands under 200 rules": lambda _: turn(
            json.dumps([{"shell": "a|b;" * 10_000 + "c"}]), rules
        ),
        "10,000 nested substitutions": lambda _: turn(
            json.dumps([{"shell": "$(" * 10_000 + "a" + ")" * 10_000}]), rules
        ),
    }
    rows = []
    async with Client(stack.address.nats_url, timeout=60) as client:
        other = await client.open(agent="scripted")
        await (await other.prompt("warm")).result()
        for name, send in inputs.items():
            slowest = []
            for number in range(rounds):
                sending, acks = asyncio.create_task(send(str(number))), []
                while not (sending.done() and acks):
                    started = time.perf_counter()
                    await other.configure(model=f"m{len(acks)}")
                    acks.append(1000 * (time.perf_counter() - started))
                with contextlib.suppress(Refusal):
                    await sending
                slowest.append(max(acks))
            rows.append(Figure(f"slowest ack beside {name}", slowest, "ms", at_most=250))
    return rows
