"""`longhaul memory`, and an agent's folder that has skills and a memory."""

import pytest

from tests.e2e.machine import frames, script
from tests.runtime.test_skills import write_skill


@pytest.mark.slow
def test_what_an_agent_remembers_is_listed_shown_and_deleted(machine):
    key, bot = machine.session, machine.folder / "bot"
    write_skill(bot / "skills/zebra", "Paints stripes")
    definition = f"provider: scripted\nmemory: {{key: {key}}}\npolicy: {{allow: [shell]}}"
    (bot / "agent.yaml").write_text(definition)
    command = "cd ~/memory; ~/.agents/skills/zebra/scripts/run.sh > a; printf '\\033[2J' > b"
    assert machine.turn(script({"shell": command}), "--agent", "./bot").status == 0
    assert [each.name for each in machine.folder.iterdir()] == ["bot"]

    assert key in machine.run("memory", "list").out
    assert [e["path"] for e in frames(machine.run("memory", "list", key, "--json").out)] == [
        "a",
        "b",
    ]
    assert machine.run("memory", "show", key, "a").out == "Paints stripes\n"
    assert "==> b <==\n\\x1b[2J\n" in machine.run("memory", "show", key).out
    assert machine.run("memory", "delete", key).status == 2
    assert machine.run("memory", "delete", key, "").status == 2
    assert machine.run("memory", "delete", key, "--all").out == f"Deleted 2 files of {key}.\n"
    assert "There is no memory" in machine.run("memory", "show", key).err
