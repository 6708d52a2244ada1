"""Which longhaul this is: its version, its commit and when it was built.

The build hook runs this file too, so it imports only the standard library.
"""

import json
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

STAMP = Path(__file__).with_name("build.json")
UNKNOWN = "unknown"

_ROOT = Path(__file__).parent.parent.parent
_GIT_SECONDS = 5


def facts() -> dict[str, str]:
    """A checkout is never built, so it gives its last commit and that commit's time."""
    found = json.loads(STAMP.read_bytes()) if STAMP.is_file() else stamp(*last_commit())
    return {"version": version("longhaul-agents"), **found}


def stamp(commit: str, seconds: float | None) -> dict[str, str]:
    time = UNKNOWN if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%FT%TZ}"
    return {"commit": commit, "buildTime": time}


def last_commit() -> tuple[str, int | None]:
    # Naming the folder keeps git from finding some other repository above a copy of the source.
    git = ["git", f"--git-dir={_ROOT / '.git'}", "log", "-1", "--no-show-signature"]
    try:
        commit, seconds = subprocess.run(
            [*git, "--format=%H %ct"], capture_output=True, check=True, timeout=_GIT_SECONDS
        ).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return UNKNOWN, None
    return commit.decode(), int(seconds)
