"""Skills and a memory in a sandbox that confines, and in one with a disk of its own."""

import asyncio
import os

import pytest

from longhaul import Client
from tests.runtime.sandboxes import far
from tests.runtime.sandboxes.enclosed import pool
from tests.runtime.test_memory import in_memory, opened, shared
from tests.runtime.test_skills import write_skill


@pytest.fixture(params=["bubblewrap", "ssh"])
def sandbox(request, tmp_path_factory, monkeypatch):
    """Its pool's settings, and the worker's."""
    if request.param == "bubblewrap":
        yield asyncio.run(pool("bubblewrap")), {}
        return
    with far.sshd(tmp_path_factory.mktemp("sshd")) as sshd:
        monkeypatch.setenv("PATH", f"{sshd.programs}:{os.environ['PATH']}")
        yield {"sandbox": "ssh", "sandbox_options": sshd.options}, {"work_dir": sshd.covered / "w"}


@pytest.mark.slow
async def test_an_agent_runs_a_pools_skill_and_shares_its_notes(
    sandbox, installation, nats_url, tmp_path
):
    own, settings = sandbox
    own["skills"] = [write_skill(tmp_path / "zebra", "Paints stripes")]
    await installation.start(pools={"default": own}, **settings)
    async with Client(nats_url) as client:
        one, two = await opened(client), await opened(client)
        await in_memory(one, "~/.agents/skills/zebra/scripts/run.sh > notes; touch unwanted")
        await in_memory(two, "echo seen >> notes; rm unwanted")
        assert await shared(client) == {"notes": b"Paints stripes\nseen\n"}
        assert await in_memory(one, "ls; cat notes") == "notes\nPaints stripes\nseen"
