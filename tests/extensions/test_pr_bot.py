"""The example in examples/pr_bot, found by its entry point and run as its README says."""

import asyncio
import json
import os
import sys
import tomllib
from pathlib import Path

import pytest

from longhaul import Client, Refusal
from tests.git_server import git_server

EXAMPLE = Path(__file__).parents[2] / "examples" / "pr_bot"


@pytest.fixture
async def git(installation, install, model, monkeypatch, tmp_path):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("PR_BOT_REGISTRY_TOKEN", "the-registry-token")
    install(**project["entry-points"]["longhaul.extensions"])
    await installation.start(payload_store=f"gzip:{tmp_path / 'compressed'}")
    async with git_server(tmp_path / "git") as git:
        git.tokens = {"the-git-token"}
        git.create("app", {"README": "Untidy  \n"})
        yield git


async def bot(nats_url, git, *arguments):
    env = {"PATH": os.defpath, "LONGHAUL_NATS_URL": nats_url, "GIT_TOKEN": "the-git-token"}
    argv = (sys.executable, "-m", "pr_bot", git.url("app"), "7", *arguments)
    process = await asyncio.create_subprocess_exec(*argv, cwd=EXAMPLE, env=env, stdout=-1)
    out, _ = await process.communicate()
    assert process.returncode == 0, out
    return out.decode().splitlines()


async def test_claude_turns_an_issue_into_a_pull_request(git, nats_url, model, tmp_path):
    steps = [
        {"shell": 'grep -o \'"number": [0-9]*\' ISSUE.json > FIX; echo "registry=$REGISTRY_TOKEN"'},
        {"tool": "report_progress", "input": {"note": "Nearly there, with the-registry-token"}},
        {"say": "Fixed it."},
    ]
    lines = await bot(nats_url, git, json.dumps(steps))
    sha = git.git("app", "rev-parse", "bot/issue-7")
    assert sorted(lines) == [
        f"Pull request from bot/issue-7 at {sha[:7]}: 'Fixed it.'",
        "completed",
        "product.pr-bot.opened {'number': 8}",
        "product.pr-bot.progress {'note': 'Nearly there, with ***'}",
        "product.pr-bot.started {'turnId': 't1'}",
    ]
    shown = git.git("app", "show", "--name-only", "--format=%an: %s", sha)
    assert shown.split("\n") == ["Issue author: Resolve issue 7", "", "FIX"]
    assert git.git("app", "show", f"{sha}:FIX") == '"number": 7'
    assert 'the team \\"payments\\"' in json.dumps(model.requests[0]["system"])
    assert "registry=the-registry-token" in json.dumps(model.requests[-1])
    assert list((tmp_path / "compressed").rglob("*.gz"))


async def test_its_own_provider_runs_a_turn(git, nats_url):
    await bot(nats_url, git, "Tidy up", "--agent", "tidy")
    assert git.git("app", "cat-file", "-s", "bot/issue-7:README") == str(len("Untidy\n"))


async def test_it_refuses_to_push_to_main(git, nats_url):
    async with Client(nats_url) as client:
        with pytest.raises(Refusal, match="only to branches under bot/"):
            await client.open(
                profile={"name": "pr-bot", "version": 1, "data": {}},
                serves=["git.issue-token", "git.generate-commit-message"],
                repositories=[{"root": "app", "url": git.url("app"), "push": {"branch": "main"}}],
            )
