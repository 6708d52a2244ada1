"""`longhaul adopt`, and `longhaul fork --agent`."""

import json

import pytest

from tests.e2e.machine import script
from tests.histories import assistant, claude, user, written
from tests.product import payloads


@pytest.mark.slow
def test_an_adopted_history_goes_on_in_the_current_folder(machine, tmp_path):
    records = claude(user("hello"), assistant("hi"), user("A task", isSidechain=True))
    path = written(tmp_path / "history", records)
    path.write_text(path.read_text() + '{"type": "us')
    adopting = "adopt", path, "--session", machine.session, "--agent", "scripted"
    adopted = machine.run(*adopting)
    assert adopted.out == f"{machine.session}\n"
    assert adopted.err == "history:4: is cut short\nLeft out entries of sub-agents: 1\n"
    assert machine.turn(script({"shell": "touch made"}), typed=b"y\n").status == 0
    assert (machine.folder / "made").exists()
    assert json.loads(machine.run(*adopting, "--json").out) == {
        "sessionId": machine.session,
        "from": "claude",
        "provider": "scripted",
        "prompts": 1,
        "skipped": [{"file": "history", "line": 4, "reason": "is cut short"}],
        "skippedCount": 1,
        "leftOut": {"entries of sub-agents": 1},
    }
    turns = payloads(machine.log(), "agent.turn.completed")
    assert [each["text"] for each in turns] == ["hi", ""]
    machine.session = machine.run("fork", machine.session, "--agent", "claude").out.strip()
    assert machine.log()[0]["body"]["payload"]["body"]["agent"] == {"provider": "claude"}
