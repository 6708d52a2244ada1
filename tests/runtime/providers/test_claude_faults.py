"""A Claude Code that misbehaves once: the real program, behind a wrapper that breaks in."""

import json
import sys

import pytest

from longhaul import Client
from longhaul.runtime.providers import claude
from longhaul.runtime.providers.claude import agent, transport
from longhaul_contracts import events
from tests.runtime.sessions import ALLOW, first, logged, play

WRAPPER = f"""#!{sys.executable}
import os, subprocess, sys, time
real = subprocess.Popen([{str(claude.PROVIDER.programs[0])!r}, *sys.argv[1:]], stdout=-1)
for line in real.stdout:
    sys.stdout.buffer.write(line)
    sys.stdout.flush()
    if b'"type":"assistant"' in line and b'"text":"now: ' in line:
        print("its last words", file=sys.stderr, flush=True)
        if b"now: exit" in line:
            os._exit(3)
        if b"now: deaf" not in line:
            print("x" * (10 * 2**20 if b"now: flood" in line else 5), flush=True)
        time.sleep(600)
"""


@pytest.fixture
async def client(installation, model, nats_url, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_STRAY_SECONDS", 0.5)
    monkeypatch.setattr(agent, "_INTERRUPT_SECONDS", 0.5)
    (program := tmp_path / "claude").write_text(WRAPPER)
    program.chmod(0o755)
    await installation.start(pools={"default": {"programs": {"claude": program}}})
    async with Client(nats_url) as client:
        yield client


async def test_each_fault_ends_the_turn_with_its_cause_and_the_next_prompt_works(client):
    session = await client.open(policy=ALLOW)
    for fault, status, cause in [
        ("garbage", "failed", "not its protocol"),
        ("flood", "failed", "not its protocol"),
        ("exit", "failed", "exited with 3"),
        ("deaf", "interrupted", "ignored an interrupt"),
    ]:
        turn = await play(session, {"say": f"now: {fault}"}, {"sleep": 600})
        if fault == "deaf":
            await first(turn, events.MessageCompleted)
            await session.interrupt()
        result = await turn.result()
        assert (result.status, result.error.code) == (status, "longhaul.agent-failed")
        assert cause in result.error.message
        assert result.error.message.endswith("its last words")
    assert (await (await session.prompt("and now?")).result()).text == "and now?"


async def test_a_turn_of_its_own_sleeps_on_a_permission_and_goes_on(
    installation, model, nats_url, tmp_path
):
    await installation.start(idle_seconds=3)
    script = json.dumps(
        [{"tool": "Write", "input": {"file_path": "f", "content": ""}}, {"say": "ok"}]
    )
    waiting = f"until [ -e {tmp_path}/gate ]; do sleep 0.02; done"
    given = {"command": waiting, "description": script, "run_in_background": True}
    async with Client(nats_url) as client:
        session = await client.open(policy={"allow": ["shell"]})
        await (await play(session, {"tool": "Bash", "input": given})).result()
        (tmp_path / "gate").touch()
        async for event in session.follow():
            if isinstance(event.payload, events.RuntimeDetached):
                await session.answer("r1", "allow")
            if isinstance(event.payload, events.TurnCompleted) and not event.payload.command_ids:
                break
        assert (event.payload.status, event.payload.text) == ("completed", "ok")
        assert [each.status for each in await logged(session, events.ToolCompleted)] == ["ok", "ok"]
