import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.chaos import faults, trial


@pytest.mark.timeout(600)
async def test_the_promises_hold_under_every_kind_of_fault():
    with tempfile.TemporaryDirectory(prefix="longhaul-chaos-") as folder:
        verdict = await trial.run(Path(folder), seed=1, fault_count=30, session_count=16)
    assert verdict.violations == []
    assert set(verdict.tallies["faults"]) == set(faults.KINDS)


def test_a_seed_names_its_schedule():
    assert faults.schedule(7, 500) == faults.schedule(7, 500) != faults.schedule(8, 500)


def test_a_run_in_which_no_turn_changed_workers_is_vacuous():
    totals = Counter({"turns ended amid faults": 400, "woken mid-turn": 50})
    calls = Counter(ok=900, unknown=50, denied=50)
    tallies = {"totals": totals, "calls": calls, "turns": Counter(completed=400)}
    tallies["reverse calls"] = Counter(ok=200)
    assert [each.detail for each in trial.vacuous(tallies, 200)] == [
        "only 0 takeovers, of 20 needed"
    ]
