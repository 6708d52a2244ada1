"""Draws a schedule of faults from a seed, and inflicts it on a cluster."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from typing import NamedTuple

import psutil

from tests.chaos.cluster import SETTINGS, STOP_SECONDS

CONTROLS = ("control-1", "control-2")
WORKERS = ("worker-1", "worker-2", "worker-3")

_LINKS = (
    *(f"{name}>nats" for name in ("clients", *CONTROLS, *WORKERS)),
    *(f"{name}>postgres" for name in CONTROLS),
)
_LEASE = SETTINGS["lease_seconds"]
_AT_ONCE = (0, 0)
_SHORT = (0.05, _LEASE / 3)
_LONG = (_LEASE * 1.1, _LEASE * 2)
_GAP_SECONDS = (0.1, 1.1)
_OVERLAP = 4
# A kind's share of a hundred faults, its targets, and for how long it lasts.
KINDS = {
    "cut": (36, _LINKS, _AT_ONCE),
    "stall": (8, _LINKS, _SHORT),
    "stall, then cut": (7, _LINKS, _SHORT),
    "stall past a lease": (3, _LINKS, _LONG),
    "SIGSTOP": (16, (*CONTROLS, *WORKERS, "nats", "postgres"), _SHORT),
    "SIGSTOP worker past a lease": (4, WORKERS, _LONG),
    "SIGSTOP other past a lease": (2, (*CONTROLS, "nats", "postgres"), _LONG),
    "kill -9 worker": (6, WORKERS, _AT_ONCE),
    "SIGTERM worker": (4, WORKERS, _AT_ONCE),
    "kill -9 control": (5, CONTROLS, _AT_ONCE),
    "SIGTERM control": (1, CONTROLS, _AT_ONCE),
    "kill -9 NATS": (3, ("nats",), _SHORT),
    "wipe NATS": (2, ("nats",), _AT_ONCE),
    "kill -9 Postgres": (2, ("postgres",), _AT_ONCE),
    "kill -9 Postgres backend": (1, ("postgres",), _AT_ONCE),
}


class Fault(NamedTuple):
    kind: str
    target: str
    seconds: float
    gap_seconds: float


def schedule(seed, count):
    """Has every kind, if `count` leaves room for that."""
    rng = random.Random(f"{seed} faults")
    shares = [share for share, _, _ in KINDS.values()]
    kinds = [*KINDS, *rng.choices(list(KINDS), shares, k=count)][:count]
    rng.shuffle(kinds)
    return [
        Fault(
            kind,
            rng.choice(KINDS[kind][1]),
            round(rng.uniform(*KINDS[kind][2]), 2),
            round(rng.uniform(*_GAP_SECONDS), 2),
        )
        for kind in kinds
    ]


async def inflict_all(cluster, faults, before_each):
    """Faults overlap, but one target has one at a time. Everything is up again on return."""
    room, turns = asyncio.Semaphore(_OVERLAP), defaultdict(asyncio.Lock)

    async def inflict(number, fault, log):
        async with turns[fault.target]:
            print(time.strftime("%F %T"), number, *fault[:3], file=log, flush=True)
            await _inflict(cluster, fault)
        room.release()

    with (cluster.folder / "logs" / "faults.log").open("w") as log:
        async with asyncio.TaskGroup() as tasks:
            for number, fault in enumerate(faults):
                before_each(number)
                await asyncio.sleep(fault.gap_seconds)
                await room.acquire()
                tasks.create_task(inflict(number, fault, log))


async def _inflict(cluster, fault):
    kind, target, seconds, _ = fault
    if link := cluster.links.get(target):
        with link.stalled():
            await asyncio.sleep(seconds)
            if kind.endswith("cut"):
                await link.cut()
        return
    process = cluster.processes[target]
    if kind.startswith("SIGSTOP"):
        with cluster.frozen(target):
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
