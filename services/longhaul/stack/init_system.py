"""A service that keeps the local stack running, and what an init system has to do for one."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from longhaul.stack import StackError

# A unit without it is someone else's, and is left alone.
MARK = "Written by `longhaul service install`, format 1."
RESTART_SECONDS = 5


@dataclass(frozen=True)
class Service:
    argv: list[str]
    folder: Path
    data: Path
    # No secret is among these. Secrets are in the init system's `env_file`.
    env: dict[str, str]
    stop_seconds: int
    # Whom a service of the machine runs as.
    user: str | None


@dataclass(frozen=True)
class ServiceStatus:
    running: bool
    # In the init system's own words.
    state: str
    pid: int | None
    last_exit: int | None
    data: Path


class InitSystem(Protocol):
    """It stands for one service, by name."""

    @property
    def unit(self) -> Path: ...

    @property
    def env_file(self) -> Path: ...

    def render(self, service: Service) -> str: ...

    def stop(self) -> None:
        """Returns once it has stopped. It need not be running."""

    def start(self, service: Service) -> str | None:
        """Now, and at each boot. Gives what stands in the way of the latter."""

    def remove(self) -> None: ...

    def status(self) -> ServiceStatus: ...

    def logs(self, data: Path) -> str:
        """A command that shows them."""


def run_tool(*argv: str | Path, may_fail: bool = False) -> str | None:
    """Gives a program's output; or if it `may_fail` and does, None."""
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        if may_fail:
            return None
        raise StackError(f"There is no {argv[0]} here. --print shows the unit alone.") from None
    if done.returncode and not may_fail:
        command = " ".join(map(str, argv))
        raise StackError(f"`{command}` failed: {(done.stderr or done.stdout).strip()}")
    return None if done.returncode else done.stdout
