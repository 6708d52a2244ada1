"""longhaul, the bare path and the durable engines, taking turns at the same work."""

import sys
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from tests.bench import bare, ours, work
from tests.bench.figures import Figure, ratio

PEERS = {"DBOS": "dbos", "Temporal": "temporal", "Restate": "restate"}
OURS, BARE = "longhaul", "the bare path"
MEASURES = ("events", "new", "batched", "alone", "batched alone", "steps", "idle", "busy")


async def compare(stack, rounds, peers=tuple(PEERS), measures=MEASURES, chart=None):
    """A peer's processes run only during its turn, so none takes time from another."""
    samples = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for name in OURS, BARE, *peers:
            print(f"Round {number + 1} of {rounds}: {name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix="longhaul-bench-") as folder:
                async with _start(name, stack.address, Path(folder)) as contender:
                    for measure, figure in (await work.measure(contender, measures)).items():
                        samples[measure][name].append(figure)
    if chart:
        import_module("tests.bench.chart").draw(samples, chart)
    return list(_figures(samples))


def _start(name, address, folder):
    if name in PEERS:
        return import_module(f"tests.bench.peers.{PEERS[name]}").start(address.postgres_url, folder)
    return (ours if name == OURS else bare).start(address)


def _figures(samples):
    def row(title, measure, unit="", batched=None, **over_bare):
        """`over_bare` is the target for the ratio to the bare path."""
        if not (each := samples[measure]):
            return
        yield Figure(title, each[OURS], unit)
        yield from (Figure(f"  {name}", each[name], unit) for name in each if name != OURS)
        together = {f"{name}, batched": one for name, one in samples[batched].items()}
        yield from (Figure(f"  {name}", one, unit) for name, one in together.items())
        best = min if unit == "ms" else max
        for kind, peers in ("", {n: each[n] for n in PEERS if n in each}), (" batched", together):
            if peers:
                name = best(peers, key=lambda name: Figure(name, peers[name]).median)
                title = f"  over the best{kind} peer, {name.partition(',')[0]}"
                yield ratio(title, each[OURS], peers[name])
        if BARE in each:
            yield ratio("  over the bare path", each[OURS], each[BARE], **over_bare)

    yield from row("durable events a second, 100 sessions", "events", batched="batched")
    yield from row("the same, from 100 new sessions' bootstraps", "new", at_least=0.6)
    yield from row("durable events a second, one session", "alone", batched="batched alone")
    yield from row("tool calls a second, each logged first", "steps")
    if "DBOS" in (steps := samples["steps"]):
        yield ratio("  over DBOS", steps[OURS], steps["DBOS"], at_least=2)
    yield from row("publish to ack, p50, idle", "idle", "ms", at_most=2.5)
    yield from row("commands dealt with a second, at peak", "peak")
    yield from row("publish to ack, p50, at half of peak", "busy", "ms")
    if samples["idle"] and samples["busy"]:
        yield ratio("  over an idle one", samples["busy"][OURS], samples["idle"][OURS], at_most=2)
