"""Which folder a `cwd` or a `root` means: one in the session's workspace, or one of the user's."""

import glob
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from longhaul.checkpoints.repository import linked_from
from longhaul.extensions.agents import AgentError
from longhaul.runtime import linkless, scrub
from longhaul.settings import FILE, Settings
from longhaul_contracts.errors import Code

_STACK_FILE = "secret.keys"


def is_users(given: str) -> bool:
    return given.startswith("/")


def objection(tool_input: object, earlier: Sequence[str], cwd: Path) -> str | None:
    """Why a call may not run, if it names a folder that the session has moved from.

    A fork's conversation is full of its parent's paths, and those may be the user's own files.
    """
    if not earlier:
        return None
    here = scrub.text(str(cwd))
    # Longest first, since one of these may lie inside another.
    paths = {json.dumps(each)[1:-1]: each for each in sorted([here, *earlier], key=len)[::-1]}
    named = re.finditer(rf"({'|'.join(map(re.escape, paths))})(?![\w.-])", json.dumps(tool_input))
    if old := next((paths[each[1]] for each in named if paths[each[1]] != here), None):
        return f"The working folder is now {here}. Use no path under {old}."
    return None


def resolve(workspace: Path, given: str, allowed: Sequence[str]) -> Path:
    """Creates a folder of the session's own. One of the user's must exist, and be allowed."""
    folder = (workspace / given).resolve()
    if not is_users(given):
        if not folder.is_relative_to(workspace):
            raise AgentError(Code.WORKSPACE_FAILED, f"{given} is a link out of the workspace.")
        # The agent may have put a link on the way since then.
        names = folder.relative_to(workspace).parts
        for depth, name in enumerate(names):
            with linkless.entered(workspace, names[:depth]) as parent, suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
        with linkless.entered(workspace, names):
            return folder
    if not _is_allowed(folder, allowed):
        message = (
            f"{given} is outside the session's workspace, and the operator has not added it to "
            "allowed_folders (`longhaul up --allow DIR`)."
        )
        raise AgentError(Code.WORKSPACE_FAILED, message)
    if not folder.is_dir():
        raise AgentError(Code.WORKSPACE_FAILED, f"There is no folder {given} on this worker.")
    return folder


def private_paths(settings: Settings) -> list[Path]:
    """Where this worker's credentials and other sessions' files are."""
    paths = [FILE, settings.work_dir, settings.data, settings.secrets_dir]
    paths += [settings.nats_key_file, settings.gateway.key_file]
    # A local stack tells its workers only of their `work_dir`, which lies in its data folder.
    if settings.work_dir and (settings.work_dir.parent / _STACK_FILE).exists():
        paths.append(settings.work_dir.parent)
    if (store := settings.payload_store) and "://" not in store.removeprefix("file://"):
        paths.append(Path(store.removeprefix("file://")))
    return [each.absolute() for each in paths if each]


def needed_by_git(folder: Path, allowed: Sequence[str]) -> list[Path]:
    """What git writes to from a folder of the user's. A checkout changes its whole repository."""
    top = next((e for e in (folder, *folder.parents) if os.path.lexists(e / ".git")), None)
    if not top or not _is_allowed(top, allowed):
        return []
    return [top, *map(Path, linked_from(str(top))[-1:])]


def needed_as_remote(repository: Path) -> list[Path]:
    """As much of a repository as a clone or a push needs: not its files, nor what it ignores."""
    if linked := linked_from(str(repository)):
        return [Path(linked[-1]), repository / ".git"]
    if _is_folder(repository / ".git"):
        return [repository / ".git"]
    return [repository] if (repository / "HEAD").is_file() else []


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_allowed(folder: Path, allowed: Sequence[str]) -> bool:
    matches = (match for each in allowed for match in (each, *glob.glob(each)))  # noqa: PTH207
    return any(folder.is_relative_to(Path(each).resolve()) for each in matches)
