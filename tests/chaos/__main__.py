"""Runs longhaul under faults, and checks its promises. See docs/chaos.md."""

import argparse
import asyncio
import logging
import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.chaos import trial

_SHOWN = 40


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--servers", choices=trial.SERVERS, help="by default, each in turn")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--keep", action="store_true", help="keep the folder of a run that passes")
    options = parser.parse_args()
    if min(options.faults, options.sessions) < 1:
        parser.error("--faults and --sessions must be at least 1")
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of each TLS link that is cut.
    chosen = [options.servers] if options.servers else trial.SERVERS
    return max(_run(options, servers) for servers in chosen)


def _run(options, servers):
    say = partial(print, flush=True)
    folder, began = Path(tempfile.mkdtemp(prefix="longhaul-chaos-")), time.monotonic()
    size = options.seed, options.faults, options.sessions
    say("--servers {} --seed {} --faults {} --sessions {}".format(servers, *size))
    say(f"Logs and data are in {folder}")
    verdict = asyncio.run(trial.run(folder, *size, say, servers))
    for name, tally in verdict.tallies.items():
        say(f"{name}: " + "; ".join(f"{count:,} {each}" for each, count in tally.most_common()))
    for check, session, detail in verdict.violations[:_SHOWN]:
        say(f"FAILED {check} {session}: {detail}")
    say(f"{len(verdict.violations)} violations in {time.monotonic() - began:.0f} s.")
    if not (verdict.violations or options.keep):
        shutil.rmtree(folder)
    return 1 if verdict.violations else 0


if __name__ == "__main__":
    sys.exit(main())
