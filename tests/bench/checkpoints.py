"""The time and the bytes that it takes to checkpoint one changed file in a large repository."""

import asyncio
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import nats

from longhaul.checkpoints import Checkpoints, Limits
from longhaul.client.payloads import Payloads
from longhaul_contracts.subjects import SessionKey
from tests.bench.figures import Figure

FILES = 20_000
# More than a chain holds, so every round includes a save that folds it.
SAVES = 40
LIMITS = Limits(max_bytes=2**30, max_files=100_000)
LAYOUTS = {"200 folders": "src/m{folder}/f{number}.py", "one folder": "f{number}.py"}
IGNORED = "__pycache__/\n*.py[cod]\n*.so\n/build/\n/dist/\n.venv/\n.env\n*.log\n.coverage.*\n"


class Metered:
    def __init__(self, payloads, session):
        self.payloads, self.session, self.stored = payloads, session, 0

    async def put(self, file):
        stored = await self.payloads.put_file(self.session, file)
        self.stored += stored.byte_size
        return stored

    async def get(self, stored, file):
        await self.payloads.get_file(self.session, stored, file)


def repository(folder, layout, chance):
    files = [folder / layout.format(folder=n // 100, number=n) for n in range(FILES)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"value_{n} = {chance.random()}\n" for n in range(30)))
    (folder / ".gitignore").write_text(IGNORED)
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for command in ("init -q", "add -A", "commit -qm start"):
        subprocess.run([*git, *command.split()], cwd=folder, env=env, check=True)
    os.sync()  # Or the first saves' fsyncs would pay for writing the repository out.
    return files


async def measure(blobs, root, name, rounds):
    chance, home, workspace = random.Random(0), root / "home", root / "workspace"
    files = await asyncio.to_thread(repository, workspace, LAYOUTS[name], chance)
    checkpoints = Checkpoints(root / "private", blobs, LIMITS)

    async def save():
        blobs.stored, started = 0, time.perf_counter()
        manifest = await checkpoints.save(home, [], workspace)
        assert blobs.stored
        return 1000 * (time.perf_counter() - started), blobs.stored / 1024, manifest

    first_ms, first_kib, _ = await save()
    times, sizes = [], []
    for _ in range(rounds * SAVES):
        changed = chance.choice(files)
        changed.write_text(f"{changed.read_text()}edited = {chance.random()}\n")
        ms, kib, manifest = await save()
        times.append(ms)
        sizes.append(kib)
    started = time.perf_counter()
    await Checkpoints(root / "other", blobs, LIMITS).restore(manifest, home, root / "copy")
    restore_ms = 1000 * (time.perf_counter() - started)
    assert (root / "copy" / changed.relative_to(workspace)).read_text() == changed.read_text()

    def by_round(summary, samples):
        return [summary(samples[at : at + SAVES]) for at in range(0, len(samples), SAVES)]

    title = f"checkpoint 1 of {FILES:,} files, {name}"
    return [
        Figure(title, by_round(statistics.median, times), "ms", at_most=300),
        Figure(f"  slowest of {SAVES} in a row", by_round(max, times), "ms", at_most=300),
        Figure("  stored", by_round(statistics.median, sizes), "KiB", at_most=50),
        Figure(f"  largest of {SAVES} in a row", by_round(max, sizes), "KiB", at_most=50),
        Figure("  the first, full checkpoint", [first_ms], "ms"),
        Figure("    stored", [first_kib], "KiB"),
        Figure("  a restore of the last", [restore_ms], "ms"),
    ]


async def checkpoint(stack, rounds):
    figures = []
    async with await nats.connect(stack.address.nats_url) as connection:
        for number, name in enumerate(LAYOUTS):
            blobs = Metered(Payloads(connection), SessionKey("default", f"checkpoint-{number}"))
            with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as root:
                figures += await measure(blobs, Path(root), name, rounds)
    return figures
