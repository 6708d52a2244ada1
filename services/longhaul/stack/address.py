"""Tell other processes where the stack that holds a data folder can be reached.

The stack locks each `stack.json` before renaming it into place. So the file is current exactly
while it is locked, and a reader never touches a lock that a starting stack needs.
"""

import fcntl
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from longhaul.stack import StackError

MAX_READS = 100


@dataclass(frozen=True)
class Address:
    nats_url: str = field(repr=False)
    postgres_url: str = field(repr=False)
    pids: dict[str, int]
    """Of `nats`, `postgres`, `control` and each `worker-N`."""
    tenants: list[str] = field(default_factory=list)
    """Those that it serves. A stack of an earlier release does not say."""
    http_url: str | None = None
    trusts: bool = False
    """Whether its workers let a repository's settings run commands."""


class AddressFile:
    """The writing end of `stack.json`."""

    def __init__(self, data: Path) -> None:
        self._path = data / "stack.json"
        self._held: int | None = None

    def write(self, address: Address) -> None:
        staging = self._path.with_name("stack.json.new")
        previous, self._held = self._held, os.open(staging, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(self._held, 0)
            os.write(self._held, json.dumps(asdict(address)).encode())
            staging.replace(self._path)
        finally:
            if previous is not None:
                os.close(previous)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        if self._held is not None:
            os.close(self._held)
            self._held = None


def running_stack(data: Path) -> Address | None:
    """The address of the live stack over `data`. None if there is none, or it is not ready yet."""
    path = data / "stack.json"
    try:
        for _ in range(MAX_READS):
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Address(**json.load(file))
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    break  # Unlocked and not replaced meanwhile: a killed stack left it.
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError as error:
        raise StackError(f"Cannot read {path}. Run as the user who owns it.") from error
    return None


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "longhaul"
