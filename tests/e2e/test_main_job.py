"""What longhaul is for: real agents change a real repository, many at once, on a flaky model."""

import asyncio
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from longhaul import Client
from longhaul.scripted.model import Faults, serve_model
from longhaul_contracts import events
from tests.git_server import git_server
from tests.runtime.sessions import logged, play

THIS_REPOSITORY = Path(__file__).parents[2]
# Every session signs this line, and then a new file, which takes an approval.
EDITED, LINE, SIGNED = "contracts/longhaul_contracts/limits.py", "KIB = 1024", "SIGNED"
POLICY = {"allow": ["read", "search", "edit", "shell"], "approve": ["shell(tee *)"]}
TOKEN = "a-token-for-the-git-server"
# Its first ten requests meet a fault of each kind.
SEED = 8


def signed(name):
    return f"{LINE}  # Checked by {name}."


def steps(agent, name, outside):
    """Searches, edits, checks, and then makes the call that needs an approval."""
    if agent == "claude":
        change = {"file_path": EDITED, "old_string": LINE, "new_string": signed(name)}
        work = [
            {"tool": "Grep", "input": {"pattern": f"^{LINE}$"}},
            {"tool": "Read", "input": {"file_path": EDITED}},
            {"tool": "Edit", "input": change},
        ]
    else:
        patch = f"*** Update File: {EDITED}\n@@\n-{LINE}\n+{signed(name)}\n"
        work = [
            {"shell": f"git grep -l '^{LINE}$'"},
            {"tool": "apply_patch", "input": {"input": f"*** Begin Patch\n{patch}*** End Patch\n"}},
        ]
    check = shlex.join(["python3", "-m", "py_compile", EDITED])
    return [
        *work,
        {"shell": f"{check} && git diff --check && git diff --shortstat"},
        {"shell": f"echo {name} | tee -a {SIGNED} {shlex.quote(str(outside))}"},
        {"say": f"{name} is done."},
    ]


async def job(client, url, agent, name, outside, all_asleep):
    """Approves once every session is asleep, so that they wake and push at once too."""
    repositories = [{"root": "app", "url": url, "push": {"branch": name}}]
    session = await client.open(
        name, agent=agent, policy=POLICY, repositories=repositories, git_token=TOKEN
    )
    await play(session, *steps(agent, name, outside))
    waiting, asked = None, 0
    async for event in session.follow():
        match event.payload:
            case events.InputRequested(request_id=waiting):
                asked += 1
                assert asked == 1, f"{name} asked again: {event.payload.tool}"
            case events.RuntimeDetached(reason=reason):
                assert reason == "idle", f"{name} lost its worker"
                if waiting:
                    await all_asleep.wait()
                    await session.answer(waiting, "allow")
                    waiting = None
            case events.RepositoryFailed(error=error):
                pytest.fail(f"{name}: {error.message}")
            case events.TurnCompleted() as turn:
                assert (turn.status, turn.text) == ("completed", f"{name} is done."), turn.error
                assert (asked, waiting) == (1, None), f"{name} did not sleep on an approval"
                break
    return session


async def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    argv = "git", "-C", folder, *arguments
    return (await asyncio.to_thread(subprocess.check_output, argv, env=env, text=True)).strip()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [2, pytest.param(20, marks=pytest.mark.slow)])
async def test_sessions_at_once_each_push_the_right_change(machine, tmp_path, count):
    agents = {f"job-{number}": ("claude", "codex")[number % 2] for number in range(count)}
    faults, outside = Faults(share=0.2, seed=SEED), tmp_path / "marks" / "approved"
    outside.parent.mkdir()
    async with serve_model(faults=faults) as model, git_server(tmp_path / "remote") as remote:
        remote.tokens.add(TOKEN)
        url = remote.create("app", {})
        remote.git("app", "fetch", "--update-shallow", str(THIS_REPOSITORY), "HEAD:refs/heads/main")
        start = remote.git("app", "rev-parse", "main")
        env = {**model.env, "LONGHAUL_IDLE_SECONDS": "1"}
        options = json.dumps({"writable": [str(outside.parent)]})
        env["LONGHAUL_POOLS__DEFAULT__SANDBOX_OPTIONS"] = options
        stack = await asyncio.to_thread(machine.up, "--workers", 2, env=env)

        async with Client(stack.address["natsUrl"]) as client:
            all_asleep = asyncio.Barrier(count)
            async with asyncio.TaskGroup() as tasks:
                jobs = [
                    tasks.create_task(job(client, url, agent, name, outside, all_asleep))
                    for name, agent in agents.items()
                ]
            for session in (each.result() for each in jobs):
                search, *_, check, _ = calls = await logged(session, events.ToolCompleted)
                kinds = [each.kind for each in await logged(session, events.ToolStarted)]
                looks = ["search", "read"] if agents[session.id] == "claude" else ["shell"]
                assert kinds == [*looks, "edit", "shell", "shell"], calls
                assert {each.status for each in calls} == {"ok"}, calls
                assert EDITED in search.output
                assert "1 file changed, 1 insertion(+), 1 deletion(-)" in check.output

                [pushed] = await logged(session, events.RepositoryPushed)
                clone, with_token = tmp_path / session.id, url.replace("//", f"//git:{TOKEN}@")
                await git(tmp_path, "clone", "--quiet", "--branch", session.id, with_token, clone)
                assert await git(clone, "rev-list", f"{start}..HEAD") == pushed.sha
                changes = await git(clone, "diff", "--numstat", start, "HEAD")
                assert changes.splitlines() == [f"1\t0\t{SIGNED}", f"1\t1\t{EDITED}"]
                before = await git(clone, "show", f"{start}:{EDITED}")
                after = before.replace(LINE, signed(session.id))
                assert (clone / EDITED).read_text().strip() == after
                assert (clone / SIGNED).read_text() == f"{session.id}\n"

    assert sorted(outside.read_text().split()) == sorted(agents)
    assert set(remote.git("app", "branch", "--format=%(refname:short)").split()) == {
        "main",
        *agents,
    }
    assert remote.git("app", "rev-parse", "main") == start
    assert all(faults.counts[kind] for kind in (429, 529, "cut")), faults.counts
    assert model.refusals == []
