"""A real dependency tree: longhaul's own development packages, less the two agents' programs."""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from longhaul.cache_folder import cache_dir

LOCK = Path(__file__).parents[2] / "requirements-dev.lock"
WHEELS = cache_dir().with_name("longhaul-bench")
AGENTS = ("claude-agent-sdk", "openai-codex")


def requirements():
    lines = LOCK.read_text().splitlines(keepends=True)
    return "".join(each for each in lines if not each.startswith(AGENTS))


def setup_command():
    """Installs `requirements.txt` into `.venv`. No network is timed: the wheels are on disk."""
    wheels = WHEELS / hashlib.sha256(requirements().encode()).hexdigest()[:16]
    if not (wheels / "whole").exists():
        wheels.mkdir(parents=True, exist_ok=True)
        (listed := wheels / "requirements.txt").write_text(requirements())
        pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-r", listed, "-w", wheels]
        subprocess.run(pip, check=True, capture_output=True)
        (wheels / "whole").touch()
    python, links = shlex.quote(os.path.realpath(sys.executable)), shlex.quote(str(wheels))
    options = f"-q --no-cache-dir --no-deps --no-index --find-links {links}"
    return f"{python} -m venv .venv && .venv/bin/pip install {options} -r requirements.txt"


def install(folder):
    folder.mkdir(parents=True)
    (folder / "requirements.txt").write_text(requirements())
    (folder / ".gitignore").write_text(".venv/\n")
    subprocess.run(setup_command(), shell=True, cwd=folder, check=True, capture_output=True)


def files_in(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file() and not each.is_symlink())
