"""Short ways to open a sandbox with no worker around it, and to get bubblewrap."""

import asyncio
import contextlib
import shutil
import subprocess
import time

import pytest

from longhaul.extensions.sandboxes import Enclosure
from longhaul.runtime import sandboxes
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.stack import programs, sources
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.subjects import SessionKey


async def bwrap():
    """Its path. Skips the test where the kernel gives no user namespaces."""
    if subprocess.run(["unshare", "--user", "--map-root-user", "true"]).returncode:
        pytest.skip("This kernel gives this user no user namespaces.")
    home = programs.cache_dir() / "bubblewrap"
    if not (found := shutil.which("bwrap")) and not home.exists():
        async with programs._fetching() as drafts:
            if not home.exists():
                records = await sources.solve_conda("bubblewrap >=0.10")
                await sources.install_conda("bubblewrap", records, drafts / "bubblewrap", home)
                (drafts / "bubblewrap").rename(home)
    return found or str(home / "bin" / "bwrap")


async def pool(name, **options):
    if name == "bubblewrap" and "bwrap" not in options:
        options["bwrap"] = await bwrap()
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
