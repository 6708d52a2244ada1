"""Memories, and a served agent's skills, over HTTP."""

from longhaul.client import tokens
from tests.gateway.conftest import bearing
from tests.runtime.test_skills import write_skill


async def test_a_served_agents_memory_is_read_and_deleted_with_the_scopes(stopped, tmp_path):
    write_skill(tmp_path / "bot/skills/zebra", "Paints stripes")
    definition = "provider: scripted\nmemory: {key: team/app}\npolicy: {allow: ['*']}"
    (tmp_path / "bot/agent.yaml").write_text(definition)
    gateway = await stopped.start(agents=[tmp_path / "bot"])
    await gateway.call("POST", "sessions", {"agent": "bot", "memory": {"key": "other"}}, 422)
    await gateway.open(agent="bot")
    script = "cd ~/memory; mkdir d; ~/.agents/skills/zebra/scripts/run.sh | tee d/a%.html > b"
    await gateway.chat({"shell": script})

    [found] = (await gateway.call("GET", "memories"))["memories"]
    assert (found["key"], found["files"]) == ("team/app", 2)
    memory, one = "memories/team%2Fapp", {"path": "d/a%.html"}
    assert [each["path"] for each in (await gateway.call("GET", memory))["files"]] == [
        "b",
        one["path"],
    ]
    answer = await gateway.http.get(f"/api/{memory}/file", params=one)
    assert (answer.text, answer.headers["content-disposition"]) == (
        "Paints stripes\n",
        "attachment",
    )
    await gateway.call("GET", f"{memory}/file", status=404, params={"path": "none"})
    await gateway.call("GET", f"{memory}/file", status=422, params={"path": "../b"})
    await gateway.call("GET", "memories/no%00key", status=422)

    janitor = {"headers": bearing(await tokens.create(gateway.client, "janitor", ["delete"]))}
    await gateway.call("GET", memory, status=403, **janitor)
    await gateway.call("DELETE", memory, status=403)
    await gateway.call("DELETE", f"{memory}/file", status=403, params=one)
    assert await gateway.call("DELETE", f"{memory}/file", params=one, **janitor) == {"files": 1}
    assert await gateway.call("DELETE", memory, **janitor) == {"files": 1}
    assert await gateway.call("GET", "memories") == {"memories": []}
