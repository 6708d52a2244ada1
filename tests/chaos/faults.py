"""Draws a schedule of faults from a seed, and inflicts it on a cluster."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from typing import NamedTuple

import psutil

LEASE_SECONDS = 2
STOP_SECONDS = 40
CONTROLS = ("control-1", "control-2")
WORKERS = ("worker-1", "worker-2", "worker-3")

_LINKS = (
    *(f"{name}>nats" for name in ("clients", *CONTROLS, *WORKERS)),
    *(f"{name}>postgres" for name in CONTROLS),
)
AT_ONCE = (0, 0)
SHORT = (0.05, LEASE_SECONDS / 3)
_LONG = (LEASE_SECONDS * 1.1, LEASE_SECONDS * 2)
_GAP_SECONDS = (0.1, 1.1)
_OVERLAP = 4
# A kind's share of a hundred faults, its targets, and for how long it lasts.
KINDS = {
    "cut": (36, _LINKS, AT_ONCE),
    "stall": (8, _LINKS, SHORT),
    "stall, then cut": (7, _LINKS, SHORT),
    "stall past a lease": (3, _LINKS, _LONG),
    "SIGSTOP": (16, (*CONTROLS, *WORKERS, "nats", "postgres"), SHORT),
    "SIGSTOP worker past a lease": (4, WORKERS, _LONG),
    "SIGSTOP other past a lease": (2, (*CONTROLS, "nats", "postgres"), _LONG),
    "kill -9 worker": (6, WORKERS, AT_ONCE),
    "SIGTERM worker": (4, WORKERS, AT_ONCE),
    "kill -9 control": (5, CONTROLS, AT_ONCE),
    "SIGTERM control": (1, CONTROLS, AT_ONCE),
    "kill -9 NATS": (3, ("nats",), SHORT),
    "wipe NATS": (2, ("nats",), AT_ONCE),
    "kill -9 Postgres": (2, ("postgres",), AT_ONCE),
    "kill -9 Postgres backend": (1, ("postgres",), AT_ONCE),
}


class Fault(NamedTuple):
    kind: str
    target: str
    seconds: float
    gap_seconds: float


def schedule(seed, count, table=KINDS):
    """Has every kind, if `count` leaves room for that."""
    rng = random.Random(f"{seed} faults")
    shares = [share for share, _, _ in table.values()]
    kinds = [*table, *rng.choices(list(table), shares, k=count)][:count]
    rng.shuffle(kinds)
    return [
        Fault(
            kind,
            rng.choice(table[kind][1]),
            round(rng.uniform(*table[kind][2]), 2),
            round(rng.uniform(*_GAP_SECONDS), 2),
        )
        for kind in kinds
    ]


async def inflict_all(cluster, faults, before_each):
    """Faults overlap, but one target has one at a time. Everything is up again on return."""
    room, turns = asyncio.Semaphore(_OVERLAP), defaultdict(asyncio.Lock)

    async def take_turn(number, fault, log):
        async with turns[fault.target]:
            print(time.strftime("%F %T"), number, *fault[:3], file=log, flush=True)
            await cluster.inflict(fault)
        room.release()

    with (cluster.folder / "logs" / "faults.log").open("w") as log:
        async with asyncio.TaskGroup() as tasks:
            for number, fault in enumerate(faults):
                await before_each(number)
                await asyncio.sleep(fault.gap_seconds)
                await room.acquire()
                tasks.create_task(take_turn(number, fault, log))


async def inflict(cluster, fault):
    kind, target, seconds, _ = fault
    if link := cluster.links.get(target):
        with link.stalled():
            await asyncio.sleep(seconds)
            if kind.endswith("cut"):
                await link.cut()
        return
    process = await cluster.process(target)
    if kind.startswith("SIGSTOP"):
        async with cluster.frozen(target):
            await asyncio.sleep(seconds)
    elif kind.endswith("backend"):
        # The postmaster then ends the other backends too, and recovers from its log.
        for backend in psutil.Process(process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "127.0.0.1(" in " ".join(backend.cmdline()):
                    backend.kill()
                    break
    else:
        began = time.monotonic()
        await (process.stop() if kind.startswith("SIGTERM") else process.kill())
        if time.monotonic() - began >= STOP_SECONDS:
            cluster.crashes[f"{target} ignored SIGTERM"] += 1
        if kind.startswith("wipe"):
            cluster.wipe_nats()
        await asyncio.sleep(seconds)
        await cluster.start(target)
