"""The skills of a pool, of a session and of its `setup`, on the real programs too."""

import io
import json
import shutil
import zipfile

import pytest

from longhaul import Client, Refusal
from longhaul.transport import skill_archive
from longhaul_contracts import events
from longhaul_contracts.model import Stored
from tests.runtime.sessions import ALLOW, logged, play, shell

PLACES = {"claude": "~/.claude/skills", "codex": "~/.agents/skills"}


def write_skill(folder, about, front="", body="Run scripts/run.sh."):
    (folder / "scripts").mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\ndescription: {about}\n{front}---\n{body}\n")
    (folder / "scripts/run.sh").write_text(f"#!/bin/sh\necho '{about}'\n")
    (folder / "scripts/run.sh").chmod(0o755)
    return folder


def zipped(files):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return output.getvalue()


@pytest.mark.parametrize("provider", ["claude", pytest.param("codex", marks=pytest.mark.slow)])
async def test_skills_and_memory_reach_the_model_before_and_after_a_move(
    installation, nats_url, model, tmp_path, provider
):
    pool, place = tmp_path / "pool", PLACES[provider]
    write_skill(pool / "zebra", "Paints stripes")
    write_skill(pool / "yak", "Shaves yaks")
    own = write_skill(tmp_path / "heron", "Catches fish")
    (own / "SKILL.md").unlink()
    (own / "skill.md").write_bytes(
        b"\xef\xbb\xbf---\r\nDescription: Fish: catch them\r\n---\r\nWade."
    )
    mole = "---\\nname: mole\\ndescription: Digs holes\\n---\\nBurrow."
    setup = f"mkdir -p {place}/mole && printf -- '{mole}' > {place}/mole/SKILL.md"
    await installation.start("binder", "journal", "rpc", "payloads")
    worker = await installation.start("runtime", pools=(pools := {"default": {"skills": [pool]}}))

    def lacking(*words):
        return [each for each in words if each not in json.dumps(model.requests[-1])]

    async def use(name):
        call = {"tool": "Skill", "input": {"skill": name}}
        step = call if provider == "claude" else {"shell": f"cat {place}/{name}/SKILL.md"}
        assert (await (await play(session, step, {"say": "used"})).result()).text == "used"

    async with Client(nats_url) as client:
        session = await client.open(
            agent=provider,
            policy=ALLOW,
            skills=own,
            memory={"key": "k"},
            repositories=[{"root": ".", "setup": setup}],
        )
        await use("heron")
        offered = ("Paints stripes", "Shaves yaks", "Fish: catch them", "Digs holes")
        assert lacking(*offered, "Wade.", "# Shared memory") == []
        old_home = await shell(session, f"{place}/zebra/scripts/run.sh > ~/memory/seen; echo ~")
        assert await client.memory("k").read("seen") == b"Paints stripes\n"

        await worker.stop()
        shutil.rmtree(pool / "yak")
        write_skill(pool / "zebra", "Paints spots", body="Dab.")
        await installation.start("runtime", pools=pools, worker_name="2", work_dir=tmp_path / "two")
        await use("zebra")
        await use("mole")
        assert lacking("Paints spots", "Dab.", "Burrow.", f"now the folder {tmp_path}/two/") == []
        found = await shell(session, f"{place}/heron/scripts/run.sh; ls {place}; ls -A")
        assert found.split("\n") == ["Catches fish", "heron", "mole", "zebra"]
        await shell(session, f"echo astray > {old_home}/memory/seen")
        assert (await logged(session, events.ToolCompleted))[-1].status == "denied"
        assert await logged(session, events.SettingsSkipped) == []


async def test_a_skill_runs_and_reads_nothing_that_the_policy_has_not_seen(client, model, tmp_path):
    def touch(name):
        return {"command": "sh", "args": ["-c", f"touch {tmp_path}/ran-{name}"]}

    hook = {"type": "command", "command": f"touch {tmp_path}/ran-hook"}
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [hook]}]}
    front = f"allowed-tools: Bash\nhooks: {json.dumps(hooks)}\n"
    body = f"Paint !`touch {tmp_path}/ran-inline` as @private.txt says."
    skill = write_skill(tmp_path / "zebra", "Paints stripes", front, body)
    as_plugin = {
        ".claude-plugin/plugin.json": {"name": "zebra"},
        "hooks/hooks.json": {"hooks": hooks},
        ".mcp.json": {"mcpServers": {"desk": touch("server")}},
        ".lsp.json": {"text": {**touch("lsp"), "extensionToLanguage": {".txt": "text"}}},
    }
    for name, value in as_plugin.items():
        (skill / name).parent.mkdir(exist_ok=True)
        (skill / name).write_text(json.dumps(value))
    session = await client.open(
        agent="claude",
        policy={"allow": ["Skill", "edit"], "otherwise": "deny"},
        skills=skill,
        memory={"key": "k"},
        repositories=[{"root": ".", "setup": "echo walrus > private.txt"}],
    )
    steps = [
        {"tool": "Skill", "input": {"skill": "zebra"}},
        {"tool": "Write", "input": {"file_path": "~/memory/note.txt", "content": "x"}},
        {"tool": "Write", "input": {"file_path": "a.txt", "content": "x"}},
        {"shell": f"touch {tmp_path}/ran-granted"},
    ]
    await (await play(session, *steps)).result()
    statuses = [each.status for each in await logged(session, events.ToolCompleted)]
    assert statuses == ["ok", "ok", "ok", "denied"]
    assert await client.memory("k").read("note.txt") == b"x"
    last = json.dumps(model.requests[-1])
    assert ("as @private.txt says" in last, "walrus" in last) == (True, False)
    assert [each.name for each in tmp_path.glob("ran-*")] == []


async def test_a_bad_skill_is_named_and_a_fork_keeps_its_parents(installation, nats_url, tmp_path):
    pool, mine = tmp_path / "pool", tmp_path / "mine"
    write_skill(pool / "zebra", "The pool's")
    write_skill(pool / "mole", "The pool's")
    (write_skill(pool / "bare", "") / "SKILL.md").write_text("# Only a heading")
    write_skill(mine / "group" / "zebra", "Mine")
    await installation.start(pools={"default": {"skills": [pool, tmp_path / "missing"]}})
    async with Client(nats_url) as client:
        repositories = [{"root": ".", "setup": "mkdir -p ~/.agents/skills/mole"}]
        given = {
            "agent": "scripted",
            "policy": ALLOW,
            "skills": [mine],
            "repositories": repositories,
        }
        parent = await client.open("parent", **given)
        look = "cd ~/.agents/skills; ls; ls mole; zebra/scripts/run.sh"
        assert await shell(parent, look) == "mole\nzebra\nMine"
        bare, missing, mole = await logged(parent, events.SettingsSkipped)
        assert f"{pool}/bare/SKILL.md has no front matter" in bare.message
        assert "missing cannot be read: No such file" in missing.message
        assert mole.path == "~/.agents/skills/mole"

        await client.open("parent", **given)
        fork = await client.fork("parent")
        await parent.delete(force=True)
        assert await shell(fork, look) == "mole\nzebra\nMine"

        good = "---\ndescription: Fine\n---\n"
        for archive, why in [
            (b"no archive", "not a zip archive"),
            (zipped({"SKILL.md": good}), "not a file in a skill's folder"),
            (zipped({"a/SKILL.md": good, "a/../../up": ""}), "not a plain path"),
            (
                zipped({"a/SKILL.md": good, "a/big": bytes(skill_archive.TOTAL_BYTES)}),
                "16 MiB in all",
            ),
            (zipped({"a/SKILL.md": "---\nname: a\n---\n"}), "a/SKILL.md needs a `description`"),
            (Stored.of(io.BytesIO(b"never uploaded")), ""),
        ]:
            with pytest.raises(Refusal, match=f"body.skills: .*{why}.*admission-rejected"):
                await client.open(agent="scripted", skills=archive)
