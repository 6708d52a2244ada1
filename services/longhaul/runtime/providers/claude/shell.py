"""Finds the folder that Claude Code's shell was in, for the next process to start in. It blocks."""

import json
from dataclasses import dataclass
from pathlib import Path

from longhaul.runtime.providers.claude.history import Found
from longhaul.runtime.system import nofollow


@dataclass(frozen=True)
class Start:
    folder: Path
    # For the model, if its shell cannot be where it was.
    note: str | None = None


def start(cwd: Path, earlier_cwd: Path, found: Found) -> Start:
    """`earlier_cwd` is what `cwd` was when the history was written."""
    was = Path(found.folder or cwd)
    root = next((each for each in (cwd, earlier_cwd) if was.is_relative_to(each)), None)
    if found.worktree:  # Claude Code goes back to its top, wherever it is started.
        top = Path(found.worktree)
        is_there = top.is_relative_to(cwd) and _is_folder(cwd, top.relative_to(cwd))
        return Start(
            cwd, None if is_there and was == top else _moved(was, top if is_there else cwd)
        )
    if root and _is_folder(cwd, was.relative_to(root)):
        return Start(cwd / was.relative_to(root))
    return Start(cwd, _moved(was, cwd))


def _is_folder(cwd: Path, below: Path) -> bool:
    try:
        with nofollow.entered(cwd, below.parts):
            return ".." not in below.parts
    except (OSError, ValueError):
        return False


def _moved(was: Path, now: Path) -> str:
    return (
        f"Your shell could not be kept in {json.dumps(str(was))}. It is in {json.dumps(str(now))}."
    )
