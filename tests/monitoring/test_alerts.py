"""Each alert fires on its trouble and not on what looks like it, and has a runbook entry."""

import json
import re
import subprocess

import pytest
import yaml

from tests.monitoring.servers import MONITORING, promtool

RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
MINUTES = 200


def steady(value):
    return f"{value}+0x{MINUTES}"


def rising(by):
    return f"0+{by}x{MINUTES}"


def lately(before, value):
    """Takes on the value in the last minute only."""
    return f"{before}+0x{MINUTES - 1} {value}"


def slow(name, bound, *, in_a_thousand):
    buckets = {bound: 1000 - in_a_thousand, "60": 1000, "+Inf": 1000}
    return {f'{name}_bucket{{le="{le}"}}': rising(count) for le, count in buckets.items()}


def pool(*, queued, leases, held_back=0, wait=600):
    figures = {"sessions_queued": queued, "sessions_held_back": held_back, "leases": leases}
    figures["queue_wait_seconds"] = wait
    return {
        f'longhaul_{name}{{pool="p",instance="{journal}"}}': steady(value)
        for name, value in figures.items()
        for journal in "ab"
    }


def commands(waiting, acks):
    return {
        'longhaul_commands_waiting{tenant="t"}': steady(waiting),
        "longhaul_ack_latency_seconds_count{}": rising(acks),
    }


def turns(failed, completed):
    counts = {"failed": failed, "completed": completed}
    return {f'longhaul_turns_total{{pool="p",status="{s}"}}': rising(n) for s, n in counts.items()}


def spending(usual, now):
    """In dollars a minute. The usual has gone on for a day."""
    return {'longhaul_cost_usd_total{tenant="t"}': f"0+{usual}x1500 {1500 * usual}+{now}x70"}


POSTGRES = 'longhaul_dependency_up{dependency="postgres"}'
UNPUBLISHED = "longhaul_unpublished_age_seconds{}"
SET_ASIDE = "longhaul_sessions_set_aside{}"
TAKEOVERS = 'longhaul_takeovers_total{pool="p"}'
ACKS, COMMITS = "longhaul_ack_latency_seconds", "longhaul_commit_duration_seconds"
# For each alert: the series that must fire it, and those that must not.
CASES = {
    "ProcessDown": ([{"up{}": steady(0)}], [{"up{}": lately(1, 0)}]),
    "DependencyDown": ([{POSTGRES: steady(0)}], [{POSTGRES: lately(1, 0)}]),
    "NoJournal": ([{"up{}": steady(1)}], [pool(queued=0, leases=0)]),
    "CommandsWaiting": (
        [commands(1, acks=0), commands(5000, acks=9000)],
        [commands(0, acks=0), commands(40, acks=9000)],
    ),
    "SlowAcks": ([slow(ACKS, "1", in_a_thousand=50)], [slow(ACKS, "1", in_a_thousand=5)]),
    "SlowCommits": (
        [slow(COMMITS, "0.5", in_a_thousand=50)],
        [slow(COMMITS, "0.5", in_a_thousand=5)],
    ),
    "PublishLag": ([{UNPUBLISHED: rising(60)}], [{UNPUBLISHED: steady(0.3)}]),
    "SessionsSetAside": ([{SET_ASIDE: steady(1)}], [{SET_ASIDE: steady(0)}]),
    "NoWorkers": (
        [pool(queued=1, leases=0)],
        [pool(queued=0, leases=0), pool(queued=3, held_back=3, leases=0), pool(queued=1, leases=1)],
    ),
    "SessionsQueued": (
        [pool(queued=3, held_back=2, leases=1)],
        [pool(queued=3, held_back=3, leases=1), pool(queued=3, leases=1, wait=2)],
    ),
    "WorkersLost": ([{TAKEOVERS: rising(0.2)}], [{TAKEOVERS: f"0+0x{MINUTES - 9} 16+0x8"}]),
    "TurnsFailing": ([turns(1, 2)], [turns(1, 20), turns(0.1, 0)]),
    "SpendingSurge": ([spending(0.1, 2), spending(0, 2)], [spending(2, 2), spending(0, 0.5)]),
}


def test_every_alert_has_cases_and_a_runbook_entry():
    names = [each["alert"] for each in RULES]
    assert names == [f"Longhaul{each}" for each in CASES]
    runbook = (MONITORING.parents[1] / "docs/reference/runbook.md").read_text()
    assert re.findall(r"(?m)^## (\w+)$", runbook) == names
    for rule in RULES:
        assert (
            rule["annotations"]["runbook"] == f"docs/reference/runbook.md#{rule['alert'].lower()}"
        )


def unit_test(alert, series, *, fires):
    firing = f'count(ALERTS{{alertname="Longhaul{alert}",alertstate="firing"}})'
    expected = {
        "expr": firing,
        "eval_time": "1570m" if alert == "SpendingSurge" else f"{MINUTES}m",
        "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
    }
    given = [
        {"series": name.replace("{", '{job="longhaul",'), "values": values}
        for name, values in series.items()
    ]
    return {"interval": "1m", "input_series": given, "promql_expr_test": [expected]}


@pytest.mark.slow
@pytest.mark.parametrize("alert", CASES)
def test_promtool_finds_that_it_fires_when_it_should(alert, tmp_path):
    firing, quiet = CASES[alert]
    tests = [unit_test(alert, each, fires=each in firing) for each in (*firing, *quiet)]
    file, rules = tmp_path / "tests.yml", tmp_path / "rules.yml"
    own = [each for each in RULES if each["alert"] == f"Longhaul{alert}"]
    rules.write_text(json.dumps({"groups": [{"name": "longhaul", "rules": own}]}))
    file.write_text(json.dumps({"rule_files": [str(rules)], "tests": tests}))
    run = subprocess.run([promtool(), "test", "rules", file], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
