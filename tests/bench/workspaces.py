"""Whole sessions: the tenth of a repository, a very long one, and one with a very big file."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from longhaul import Client
from longhaul.scripted.model import serve_model
from longhaul_contracts import events
from longhaul_contracts.model import epoch_ms
from tests.bench import dependencies
from tests.bench.checkpoints import after_sync, run, stored_bytes
from tests.bench.figures import Figure, ratio
from tests.git_server import git_server
from tests.runtime.sessions import ALLOW, logged, play

SESSIONS = 10
STEPS = 1010
# A step's figure is the median of those this near to it.
AROUND = 10
BIG_BYTES = 3 << 30
SHOWING_WHEELS = {
    "LONGHAUL_POOLS__DEFAULT__SANDBOX_OPTIONS": json.dumps(
        {"read_only": [str(dependencies.WHEELS)]}
    )
}


async def tenth_session(stack, _rounds):
    """longhaul's own repository, with its development packages as their dependencies."""
    setup, seconds, sizes = await asyncio.to_thread(dependencies.setup_command), [], []
    with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as folder:
        async with git_server(Path(folder, "remote")) as server:
            server.tokens.add("")
            url = server.create("app", {})
            server.git("app", "fetch", "--update-shallow", dependencies.LOCK.parent, "HEAD:main")
            server.commit("app", "main", {"requirements.txt": dependencies.requirements()})
            script = f"git clone -q {url} {folder}/bare && cd {folder}/bare && {setup}"
            bare = await after_sync(run("sh", "-c", script, HOME=folder))
            repository = {"root": "app", "url": url, "setup": setup}
            repository["cacheKey"] = ["requirements.txt"]
            async with Client(stack.address.nats_url) as client:

                async def until_first_call():
                    nonlocal session, turn
                    session = await client.open(
                        agent="scripted", policy=ALLOW, repositories=[repository]
                    )
                    turn = await play(session, {"shell": ".venv/bin/pytest --version"})
                    async for event in turn:
                        if isinstance(event.payload, events.ToolStarted):
                            return

                for _ in range(SESSIONS):
                    session, turn, before = None, None, stored_bytes(stack)
                    seconds.append(await after_sync(until_first_call()))
                    assert (await turn.result()).status == "completed"
                    [call] = await logged(session, events.ToolCompleted)
                    assert call.output.startswith("pytest "), call.output
                    sizes.append((stored_bytes(stack) - before) / 2**20)
    return [
        Figure("clone and setup, by hand", [bare], "s"),
        Figure("the first session, to its first tool call", seconds[:1], "s"),
        Figure("the second to ninth", seconds[1:-1], "s"),
        Figure("the tenth", seconds[-1:], "s"),
        ratio("  over clone and setup", seconds[-1:], [bare], at_most=0.2),
        Figure("stored by the first", sizes[:1], "MiB"),
        Figure("  by the tenth", sizes[-1:], "MiB"),
        Figure("  which is of the first", [100 * sizes[-1] / sizes[0]], "%", at_most=1),
    ]


async def long_session(stack, _rounds):
    """A call lasts from its `agent.tool.started` to the commit of its result and its checkpoint."""
    steps = [{"shell": f"seq {n} {n + 99} | tee step-{n % 20}"} for n in range(STEPS)]
    async with serve_model() as model, Client(stack.address.nats_url) as client:
        session = await client.open(agent={"provider": "claude", "env": model.env}, policy=ALLOW)
        for at in range(0, STEPS, 200):
            turn = await play(session, *steps[at : at + 200])
            assert (await turn.result()).status == "completed"
        log = [each async for each in session.history()]
    compactions = sum(isinstance(each.payload, events.ContextCompacted) for each in log)
    started, ended = (
        [epoch_ms(each.occurred_at) for each in log if isinstance(each.payload, kind)]
        for kind in (events.ToolStarted, events.ToolCompleted)
    )
    assert len(started) == len(ended) == STEPS
    calls = [end - start for start, end in zip(started, ended, strict=True)]
    between = [start - end for start, end in zip(started[1:], ended, strict=False)]

    def near(step, samples):
        return [statistics.median(samples[step - AROUND : step + AROUND])]

    return [
        Figure("a call of Claude Code at step 30", near(30, calls), "ms"),
        Figure("  at step 1,000", near(1000, calls), "ms"),
        ratio("  over step 30", near(1000, calls), near(30, calls), at_most=1.5),
        Figure("from a call's end to the next, at step 30", near(30, between), "ms"),
        Figure("  at step 1,000", near(1000, between), "ms"),
        Figure("compactions on the way", [compactions]),
    ]


async def big_file(stack, _rounds):
    worker = psutil.Process(stack.children["worker-1"].pid)
    async with Client(stack.address.nats_url) as client:
        session = await client.open(agent="scripted", policy=ALLOW)
        await (await play(session, {"shell": "echo warm > small"})).result()
        before = most = worker.memory_info().rss
        turn = await play(session, {"shell": f"head -c {BIG_BYTES} /dev/urandom > big"})
        ending, started = asyncio.create_task(turn.result()), time.perf_counter()
        while not ending.done() and time.perf_counter() - started < 1800:
            most = max(most, worker.memory_info().rss)
            await asyncio.wait([ending], timeout=0.02)
        assert ending.result().status == "completed"
        assert stored_bytes(stack) > BIG_BYTES
        slowest = max(e.milliseconds for e in await logged(session, events.CheckpointSaved))
    return [
        Figure("saving 3 GiB of random bytes", [slowest / 1000], "s"),
        Figure("  the worker's memory grows by", [(most - before) / 2**20], "MiB", at_most=200),
    ]
