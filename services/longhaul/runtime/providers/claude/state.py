"""What Claude Code keeps only in memory, saved with its history for the next process. It blocks."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from longhaul.extensions.agents import Launch
from longhaul.runtime.system import nofollow
from longhaul_contracts import limits

FILE = "claude-state.json"

_FILE_BYTES = limits.MIB
_SEEN_FILES = 256
_SEEN_FILE_BYTES = 16 * limits.MIB


class Seen(BaseModel):
    """A file that the agent has read a part of, as it was then."""

    modified_ns: int = 0
    sha256: str = ""


class SavedState(BaseModel):
    # The session's working folder, which the paths in the history are from.
    cwd: str = ""
    planning: bool = False
    # The ids of the sub-agents that are at work.
    sub_agents: list[str] = []
    # How often the input of each deferred call holds what a secret is masked with.
    marks: dict[str, int] = {}
    # By path within the workspace, the latest last.
    seen: dict[str, Seen] = {}
    # A digest of what the log has been told of the repository's settings.
    told: str = ""

    def see(self, launch: Launch, path: str, in_part: bool) -> None:
        """Claude Code tells by its content whether a file that it has seen whole has changed."""
        file = Path(os.path.normpath(path))
        if launch.workspace and file.is_relative_to(launch.workspace):
            name = str(file.relative_to(launch.workspace))
            others = [each for each in self.seen.items() if each[0] != name]
            self.seen = dict([*others, *[(name, Seen())] * in_part][-_SEEN_FILES:])


def load(launch: Launch) -> SavedState:
    """A restored file has a new time, which Claude Code takes for a change since it read it.

    So those whose content is as it was get their time back. No other file does, since a source
    that looked older than what is built from it would not be built again.
    """
    try:
        state = SavedState.model_validate_json(
            nofollow.read(launch.home, launch.home / FILE, _FILE_BYTES) or b"{}"
        )
    except ValidationError:
        return SavedState()
    for seen, file, modified_ns in _touched(launch, state):
        if seen.sha256 and seen.modified_ns < modified_ns and _digest(file) == seen.sha256:
            with contextlib.suppress(OSError, OverflowError):
                os.utime(file.fileno(), ns=(seen.modified_ns, seen.modified_ns))
    return state


def save(launch: Launch, state: SavedState) -> None:
    for seen, file, modified_ns in _touched(launch, state):
        if not seen.modified_ns:
            seen.modified_ns, seen.sha256 = modified_ns, _digest(file)
    path, data = launch.home / FILE, state.model_dump_json(exclude_defaults=True).encode()
    if nofollow.read(launch.home, path, _FILE_BYTES) != data:
        nofollow.replace(launch.home, path, data)


def _touched(launch: Launch, state: SavedState) -> Iterator[tuple[Seen, IO[bytes], int]]:
    """The seen files whose time is not the one that was saved. The agent can write the names."""
    for name, seen in list(state.seen.items()):
        if not launch.workspace or ".." in Path(name).parts:
            continue
        try:
            file = nofollow.open_regular(launch.workspace, launch.workspace / name)
        except (OSError, ValueError):
            continue
        with file or contextlib.nullcontext():
            if file and (modified_ns := os.fstat(file.fileno()).st_mtime_ns) != seen.modified_ns:
                yield seen, file, modified_ns


def _digest(file: IO[bytes]) -> str:
    """Empty for a file that is too big for Claude Code to have read whole."""
    data = file.read(_SEEN_FILE_BYTES + 1)
    return hashlib.sha256(data).hexdigest() if len(data) <= _SEEN_FILE_BYTES else ""
