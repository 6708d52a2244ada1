"""Where the processor's time goes, and what is stored, for each event, tool call and turn."""

import asyncio
import contextlib

import psutil
import psycopg

from tests.bench import ours
from tests.bench.figures import Figure
from tests.bench.work import SESSIONS, all_at_once

_EACH = {"an event": 300, "a tool call": 50, "a turn": 15}
_STORED = """
SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
WHERE relnamespace = 'longhaul'::regnamespace AND relkind = 'r' AND relname <> 'sessions'
"""


def _seconds(stack):
    processes = {name: psutil.Process(child.pid) for name, child in stack.children.items()}
    spent = {"the reader": sum(psutil.Process().cpu_times()[:2])}
    for name, process in processes.items():
        spent[name] = sum(process.cpu_times()[:4])
        for child in process.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                spent[name] += sum(child.cpu_times()[:2])
    return spent


def _bytes(stack):
    """Without `sessions`, whose rows are replaced and not added to."""
    with psycopg.connect(stack.address.postgres_url) as db:
        return db.execute(_STORED).fetchone()[0]


async def costs(stack, rounds):
    figures = []
    async with ours.start(stack.address) as longhaul:
        await (await longhaul.events(SESSIONS, 1))()
        works = longhaul.events, longhaul.steps, all_at_once(longhaul)
        for (unit, each), prepare in zip(_EACH.items(), works, strict=True):
            count, samples, stored = SESSIONS * each, [], _bytes(stack)
            for _ in range(rounds):
                work, before = await prepare(SESSIONS, each), _seconds(stack)
                await asyncio.wait_for(work(), 300)
                after = _seconds(stack)
                samples.append({name: 1e6 * (after[name] - before[name]) / count for name in after})
            totals = [sum(sample.values()) for sample in samples]
            figures.append(Figure(f"processor time for {unit}", totals, "µs"))
            figures += [Figure(f"  {n}", [s[n] for s in samples], "µs") for n in samples[0]]
            grown = (_bytes(stack) - stored) / count / rounds
            figures.append(Figure("  stored in Postgres", [grown], "B"))
    return figures
