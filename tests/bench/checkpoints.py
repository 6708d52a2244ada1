"""Saving and restoring an installed dependency tree, beside `git add -A` and restic."""

import asyncio
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import nats
import psycopg

from longhaul import Client
from longhaul.checkpoints import Checkpoints, Sources, Store
from longhaul.transport.payloads import LeasedPayloads
from longhaul.transport.request_reply import ask
from longhaul_contracts import work
from tests.bench import dependencies
from tests.bench.figures import Figure, ratio
from tests.installation import eventually

SAVES = 30
# Between two calls of an agent there is at least a model's reply.
PAUSE_SECONDS = 0.1


def stored_bytes(stack):
    """In the payload store, and in the index."""
    with psycopg.connect(stack.address.postgres_url) as db:
        tables = ("chunks", "packs", "holds")
        sizes = " + ".join(f"pg_total_relation_size('longhaul.{each}')" for each in tables)
        [(indexed,)] = db.execute(f"SELECT {sizes}").fetchall()
    files = dependencies.files_in(stack.servers.data / "payloads")
    return indexed + sum(each.stat().st_size for each in files)


async def timed(call):
    started = time.perf_counter()
    await call
    return time.perf_counter() - started


async def after_sync(call):
    """So that it does not pay for writing out what came before."""
    await asyncio.to_thread(os.sync)
    return await timed(call)


async def run(*argv, **env):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **env}
    await asyncio.to_thread(subprocess.run, argv, env=env, check=True, capture_output=True)


async def held_store(client, connection):
    """Of a new session, which this process holds as a worker would."""
    await (await client.open(agent="scripted")).prompt("wait")
    renewal = work.Renew(lease="l", first=True, worker="w", host="h", pool="default", slots=100)
    await ask(connection, work.RENEW, renewal, work.Renewed)

    async def claimed():
        return (
            await ask(connection, work.CLAIM, work.Claim(lease="l", slots=1), work.Claimed)
        ).held

    [held] = await eventually(claimed)
    return Store.on_worker(LeasedPayloads(connection, "l"), held.session, "l")


class Tree:
    def __init__(self, checkpoints, workspace):
        self.checkpoints, self.workspace = checkpoints, workspace
        self.sources = Sources(workspace.parent / "home", [], workspace=workspace)
        self._files = [e for e in dependencies.files_in(workspace / ".venv") if e.suffix == ".py"]

    async def save(self):
        self.manifest = (await self.checkpoints.save(self.sources)).manifest

    async def change_one(self, chance):
        with chance.choice(self._files).open("a") as file:
            file.write(f"# {chance.random()}\n")
        await asyncio.sleep(PAUSE_SECONDS)


def copy_a_tenth(workspace, target):
    """Whole packages, drawn until they have a tenth of the files."""
    [site] = workspace.glob(".venv/lib/*/site-packages")
    room = len(dependencies.files_in(workspace)) // 10
    packages = sorted(each for each in site.iterdir() if each.is_dir())
    random.Random(0).shuffle(packages)
    for package in packages:
        if (count := len(dependencies.files_in(package))) <= room:
            shutil.copytree(package, target / package.relative_to(workspace))
            room -= count
    shutil.copy(workspace / ".gitignore", target)


async def whole_trees(stack, store, root, rounds):
    """Each round starts with nothing stored."""
    workspace, times = root / "workspace", {name: [] for name in ("save", "restore")}
    theirs = {name: [] for name in times}
    for number in range(rounds):
        with psycopg.connect(stack.address.postgres_url) as db:
            db.execute("TRUNCATE longhaul.chunks, longhaul.packs, longhaul.holds")
        before = stored_bytes(stack)
        tree = Tree(await Checkpoints.open(root / "private", store), workspace)
        times["save"].append(await after_sync(tree.save()))
        ours_mib = (stored_bytes(stack) - before) / 2**20
        await tree.checkpoints.close(is_kept=False)

        repository, copy = root / f"restic-{number}", root / f"copy-{number}"
        restic = ("restic", "--no-cache", "-q", "-r", repository)
        await run(*restic, "init", RESTIC_PASSWORD="p")
        backup = run(*restic, "backup", workspace, RESTIC_PASSWORD="p")
        theirs["save"].append(await after_sync(backup))
        restic_mib = sum(each.stat().st_size for each in dependencies.files_in(repository)) / 2**20

        other = await Checkpoints.open(root / "other", store)
        restore = other.restore(tree.manifest, {"workspace": copy / "ours"})
        times["restore"].append(await after_sync(restore))
        await other.close(is_kept=False)
        await run("diff", "-r", "--no-dereference", workspace, copy / "ours")
        restore = run(*restic, "restore", "latest", "-t", copy / "theirs", RESTIC_PASSWORD="p")
        theirs["restore"].append(await after_sync(restore))
    rows = []
    for name, title in ("save", "the first save"), ("restore", "a restore on an empty worker"):
        rows += [
            Figure(title, times[name], "s"),
            Figure("  restic's", theirs[name], "s"),
            ratio("  over restic's", times[name], theirs[name], at_most=1.5),
        ]
    stored = Figure("stored, with its index", [ours_mib], "MiB")
    return [*rows, stored, Figure("  by restic", [restic_mib], "MiB")]


async def single_changes(stack, stores, root, rounds):
    chance, workspace = random.Random(0), root / "workspace"
    await asyncio.to_thread(copy_a_tenth, workspace, root / "tenth")
    big, small = trees = [
        Tree(await Checkpoints.open(root / "private", store), folder)
        for store, folder in zip(stores, (workspace, root / "tenth"), strict=True)
    ]
    git = ("git", "-c", "gc.auto=0", "--git-dir", root / "git", "--work-tree", workspace / ".venv")
    await run("git", "init", "--bare", root / "git")
    await run(*git, "add", "-Af")
    for tree in trees:
        await tree.save()
    await asyncio.to_thread(os.sync)
    medians, before = {name: [] for name in ("big", "git", "small")}, stored_bytes(stack)
    for _ in range(rounds):
        seconds = {name: [] for name in medians}
        for _ in range(SAVES):
            await big.change_one(chance)
            seconds["big"].append(await timed(big.save()))
            seconds["git"].append(await timed(run(*git, "add", "-Af")))
            await small.change_one(chance)
            seconds["small"].append(await timed(small.save()))
        for name, each in seconds.items():
            medians[name].append(1000 * statistics.median(each))
    kib = (stored_bytes(stack) - before) / (2 * SAVES * rounds) / 1024
    scan = await timed(big.checkpoints.save(big.sources, scan=True))
    for tree in trees:
        await tree.checkpoints.close(is_kept=False)
    return [
        Figure("a save after one file changes", medians["big"], "ms"),
        Figure("  stored, with its index", [kib], "KiB", at_most=50),
        Figure("  git add -A", medians["git"], "ms"),
        ratio("  over git add -A", medians["big"], medians["git"], at_most=0.1),
        Figure("  in a tree a tenth the size", medians["small"], "ms"),
        ratio("  over that", medians["big"], medians["small"], at_most=1.5),
        Figure("a save that scans every file", [1000 * scan], "ms"),
    ]


async def checkpoint(stack, rounds):
    if not shutil.which("restic"):
        raise SystemExit("The `checkpoint` benchmark compares with restic. Install it.")
    connection = await nats.connect(stack.servers.worker_nats_url, inbox_prefix=work.INBOX_PREFIX)
    async with Client(stack.address.nats_url) as client, connection:
        with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as name:
            root = Path(name)
            await asyncio.to_thread(dependencies.install, root / "workspace")
            files = dependencies.files_in(root / "workspace")
            stores = [await held_store(client, connection) for _ in range(2)]
            return [
                Figure("the dependency tree: files", [len(files)]),
                Figure("  size", [sum(each.stat().st_size for each in files) / 1e6], "MB"),
                *await whole_trees(stack, stores[0], root, rounds),
                *await single_changes(stack, stores, root, rounds),
            ]
