"""`longhaul demo`: real Claude Code fixes a failing test, on a stack that lives for a minute."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console

from longhaul.cli import connecting, exits
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, Session
from longhaul.scripted.model import serve_model
from longhaul.settings import Settings
from longhaul.stack.local import run_stack
from longhaul_contracts import events
from longhaul_contracts.commands import User

SAMPLE = {
    "prices.py": '''def discounted(price, percent):
    """The price after taking off `percent` per cent."""
    return price - percent
''',
    "test_prices.py": """import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_a_quarter_off(self):
        self.assertEqual(discounted(80, 25), 60)
""",
    ".gitignore": "__pycache__/\n",
}
_TEST = "python3 -B -m unittest 2>&1 | tail -n 6"
_EDIT = {
    "file_path": "prices.py",
    "old_string": "return price - percent",
    "new_string": "return price * (100 - percent) / 100",
}
SCRIPT = [
    {"say": "I'll run the tests to see what fails."},
    {"shell": _TEST},
    {"tool": "Read", "input": {"file_path": "prices.py"}},
    {"say": "`discounted` subtracts the percentage as if it were an amount."},
    {"tool": "Edit", "input": _EDIT},
    {"shell": _TEST},
    {"usage": {"tokens": 5200}},
    {"say": "Fixed: the discount is now a share of the price."},
]


async def main(settings: Settings) -> int:
    transcript = Transcript(Console(highlight=False))
    transcript.note("longhaul demo", "bold")
    transcript.note(
        "NATS, Postgres, Claude Code and its tools are real. The model is scripted,\n"
        "so this needs no key and costs nothing; its token counts are made up.\n"
    )
    with tempfile.TemporaryDirectory(prefix="longhaul-demo-") as folder:
        data, repository = Path(folder, "data"), Path(folder, "shop")
        await asyncio.to_thread(write_sample, repository)
        async with serve_model() as model:
            env = {**connecting.stack_env(settings, data, [repository]), **model.env}
            async with (
                run_stack(data, workers=1, env=env) as stack,
                Client(stack.address.nats_url, tenant=settings.tenant) as client,
            ):
                await _tour(client, repository, transcript)
    return 0


def write_sample(repository: Path) -> None:
    repository.mkdir()
    for name, text in SAMPLE.items():
        (repository / name).write_text(text)
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=longhaul demo", "-c", "user.email=demo@longhaul.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Add discounts"]):
        subprocess.run(["git", *command], cwd=repository, env=env, check=True, capture_output=True)


async def _tour(client: Client, repository: Path, transcript: Transcript) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    session = await client.open(
        "demo",
        agent={"provider": "claude", "cwd": str(repository), "env": {"PATH": path}},
        policy={"allow": ["shell", "read"]},
    )
    transcript.folder = await asyncio.to_thread(repository.resolve)
    transcript.note("The job: fix the failing test in a sample repository.\n", "cyan")
    turn = await session.prompt(json.dumps(SCRIPT), live=True)
    async for event in turn:
        transcript.show(payload := event.payload)
        if isinstance(payload, events.InputRequested) and payload.tool:
            transcript.call(payload.tool, in_full=True)
            transcript.note("  The policy asks before an edit. Allow it?", "yellow")
            await session.answer(payload.request_id, "allow", user=User(id="demo", name="the demo"))
    await _check(session, repository, transcript)


async def _check(session: Session, repository: Path, transcript: Transcript) -> None:
    log = [event async for event in session.history()]
    test = await asyncio.create_subprocess_exec(
        sys.executable, "-B", "-m", "unittest", cwd=repository, stderr=subprocess.DEVNULL
    )
    if await test.wait():
        raise exits.Failure("The sample's test still fails. `longhaul doctor` may say why.")
    transcript.note(f"\nThe test passes. Postgres holds the session as {len(log)} events.", "cyan")
    transcript.note('Next: set ANTHROPIC_API_KEY, and `longhaul run "…"` in a folder of your own.')
