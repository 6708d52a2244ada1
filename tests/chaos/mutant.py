"""Runs `longhaul` with one of its safeguards taken out: mutant.py MUTATION ARGUMENT..."""

import asyncio
import sys
from unittest import mock

from longhaul.cli import main
from longhaul.core.session.deduplication import Seen
from longhaul.runtime.reports.queue import ReportQueue
from longhaul.runtime.repositories.git import Git


def _always_holds(unit, batch):
    """Also lets a stale batch have the next number, which it otherwise has only by chance."""
    if batch.number and batch.lease != unit.lease:
        unit.batch = batch.number - 1
    return True


def _add_one_by_one(queue, *reports, add=ReportQueue.add):
    for report in reports:
        add(queue, report)


def _run_without_pushing(git, command, *arguments, run=Git.run, **options):
    return run(git, command, *["--dry-run"] * (command == "push"), *arguments, **options)


MUTATIONS = {
    "one commit": ("longhaul.runtime.reports.queue.ReportQueue.add", _add_one_by_one),
    "push": ("longhaul.runtime.repositories.git.Git.run", _run_without_pushing),
    "fence": ("longhaul.journal.workers._holds", _always_holds),
    "deduplication": ("longhaul.log.unit_of_work.UnitOfWork.seen", lambda unit, key: Seen()),
    "sweep": ("longhaul.log.publisher.Publisher.sweep_forever", lambda _: asyncio.Event().wait()),
}

if __name__ == "__main__":
    with mock.patch(*MUTATIONS[sys.argv.pop(1)]):  # Raises if the name is gone.
        main()
