"""Which folder a `cwd` or a `root` means: one in the session's workspace, or one of the user's."""

import glob
import json
import re
from collections.abc import Sequence
from pathlib import Path

from longhaul.extensions.agents import AgentError
from longhaul.runtime import scrub
from longhaul_contracts.errors import Code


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
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    matches = (match for each in allowed for match in (each, *glob.glob(each)))  # noqa: PTH207
    if not any(folder.is_relative_to(Path(each).resolve()) for each in matches):
        message = (
            f"{given} is outside the session's workspace, and the operator has not added it to "
            "allowed_folders (`longhaul up --allow DIR`)."
        )
        raise AgentError(Code.WORKSPACE_FAILED, message)
    if not folder.is_dir():
        raise AgentError(Code.WORKSPACE_FAILED, f"There is no folder {given} on this worker.")
    return folder
