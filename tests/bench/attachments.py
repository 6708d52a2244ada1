"""The memory that a 100 MiB file adds to each service, on its way to the agent and back.

It reads the kernel's own high-water mark, which misses no peak, and so needs Linux.
"""

import os
import re
import tempfile
from pathlib import Path

from longhaul import Client
from longhaul.transport.files import File
from longhaul_contracts import events, limits
from tests.bench.figures import Figure
from tests.runtime.sessions import ALLOW, logged, play

SERVICES = {"control": "control", "worker-1": "worker"}
SIZE = limits.ATTACHMENT_BYTES
COUNT = {"shell": "cat .longhaul/files/*/big | wc -c"}
WRITE = {"shell": f"head -c {SIZE} /dev/urandom > big"}
PUBLISH = {"tool": "publish_artifact", "input": {"path": "big"}}


def mib(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def attachments(stack, rounds):
    """Each peak is held against the size before the first large file, so kept memory counts."""
    pids = {shown: stack.children[name].pid for name, shown in SERVICES.items()}
    samples = {(what, name): [] for what in ("attachment", "artifact") for name in pids}

    async def attachment(session, path):
        path.write_bytes(os.urandom(SIZE))
        await (await play(session, COUNT, attachments=[path])).result()
        assert int((await logged(session, events.ToolCompleted))[-1].output) == SIZE

    async def artifact(session, path):
        await (await play(session, WRITE, PUBLISH)).result()
        await session.download((await session.artifacts())[-1], path)
        assert path.stat().st_size == SIZE

    async with Client(stack.address.nats_url) as client:
        warm = await client.open(agent="scripted", policy=ALLOW)
        await (await play(warm, COUNT, attachments=[File("big", b"small")])).result()
        before = {name: mib(pid, "VmRSS") for name, pid in pids.items()}
        for _ in range(rounds):
            session = await client.open(agent="scripted", policy=ALLOW)
            for move in (attachment, artifact):
                for pid in pids.values():
                    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the mark.
                with tempfile.TemporaryDirectory() as folder:
                    await move(session, Path(folder, "big"))
                for name, pid in pids.items():
                    samples[move.__name__, name].append(mib(pid, "VmHWM") - before[name])
    return [
        Figure(f"memory added by a 100 MiB {what}, {name}", added, "MiB", at_most=50)
        for (what, name), added in samples.items()
    ]
