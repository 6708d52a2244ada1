"""Fetches the agent programs that tests run, once, into the user's cache."""

import fcntl
import platform
import subprocess
import tarfile
import tempfile
from pathlib import Path

from longhaul.stack.programs import FETCH_SECONDS, cache_dir

OPENCODE_VERSION = "1.19.6"
# OpenCode spends half of its start on the thousands of models that it knows. This lists two.
OPENCODE_ENV = {"OPENCODE_MODELS_PATH": str(Path(__file__).with_name("opencode_models.json"))}


def opencode():
    """The binary that `opencode-ai` would install, from the package for this platform."""
    program = cache_dir() / f"opencode-{OPENCODE_VERSION}" / "opencode"
    program.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    package = f"opencode-{platform.system().lower()}-{machine}@{OPENCODE_VERSION}"
    with program.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=program.parent) as draft:
                command = ["npm", "pack", "--loglevel=error", package]
                subprocess.run(command, cwd=draft, check=True, timeout=FETCH_SECONDS)
                with tarfile.open(next(Path(draft).glob("*.tgz"))) as tar:
                    fetched = Path(draft, "opencode")
                    fetched.write_bytes(tar.extractfile("package/bin/opencode").read())
                fetched.chmod(0o755)
                fetched.rename(program)
    return program
