"""Short ways to open a sandbox with no worker around it, and to get bubblewrap."""

import asyncio
import contextlib
import time

import pytest

from longhaul.cli.services.sandbox_setup import fetch_bubblewrap
from longhaul.extensions.sandboxes import Enclosure
from longhaul.runtime import sandboxes
from longhaul.runtime.sandboxes import bubblewrap, landlock
from longhaul.runtime.sandboxes.confined import Options
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.settings import Settings
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.subjects import SessionKey

CONFINING = pytest.mark.parametrize("name", ["bubblewrap", "landlock"])
# For what the two share, where one of them is enough for `make test`.
EITHER = pytest.mark.parametrize(
    "name", ["bubblewrap", pytest.param("landlock", marks=pytest.mark.slow)]
)


async def bwrap():
    """Its path. Skips the test where it cannot work."""
    await fetch_bubblewrap(Settings(pools={"default": {"sandbox": "bubblewrap"}}))
    path, why = bubblewrap.find(Options())
    return path or pytest.skip(why)


async def pool(name, **options):
    if name == "bubblewrap" and "bwrap" not in options:
        await bwrap()
    if name == "landlock" and (why := landlock.obstacle()):
        pytest.skip(why)
    return {"sandbox": name, "sandbox_options": options}


@contextlib.asynccontextmanager
async def enclosed(name, folder, options=None, users=(), **fields):
    home, workspace = folder / "home", folder / "workspace"
    home.mkdir(exist_ok=True)
    workspace.mkdir(exist_ok=True)
    given = {
        "session": SessionKey.of("default", "s"),
        "generation": 1,
        "home": home,
        "folders": [workspace, *users],
        "env": {"HOME": str(home)},
        "programs": [],
        "options": (await pool(name, **(options or {})))["sandbox_options"],
        "limits": ResourceLimits(),
        "deadline": Deadline(time.monotonic() + 600),
    }
    async with sandboxes.load(name)(Enclosure(**given | fields)) as sandbox:
        yield sandbox


async def run(sandbox, command, cwd="/", env=None):
    """Gives the status, and what the command printed."""
    argv = ["sh", "-c", f"exec 2>&1; {command}"] if isinstance(command, str) else command
    async with sandbox.start(argv, cwd, env) as process:
        output = await asyncio.gather(process.stdout.read(), process.stderr.read())
        return await process.wait(), b"".join(output).decode(errors="replace").strip()
