"""A session's folders on this worker: the agent's home, and where it works."""

import glob
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from longhaul.runtime.agent import AgentError
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.errors import Code
from longhaul_contracts.subjects import SessionKey


@dataclass(frozen=True)
class Folders:
    home: Path
    workspace: Path
    cwd: Path


def prepare(
    work_dir: Path, session: SessionKey, body: BootstrapBody, allowed: Sequence[str]
) -> Folders:
    """Creates the folders of the session's own. One of the user's must exist, and be allowed."""
    # The hash keeps ids apart that differ only in case, on file systems that ignore it.
    name = f"{session.token}-{hashlib.sha256(session.token.encode()).hexdigest()[:8]}"
    root = (work_dir / session.tenant / name).resolve()
    home, workspace = root / "home", root / "workspace"
    roots = [each.root for each in body.repositories or ()]
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.mkdir(exist_ok=True)
        for each in roots:
            _folder(workspace, each, allowed)
        cwd = _folder(workspace, body.agent.cwd or next(iter(roots), "."), allowed)
    except OSError as error:
        message = f"The session's folders cannot be prepared: {error}"
        raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True) from error
    return Folders(home, workspace, cwd)


def _folder(workspace: Path, given: str, allowed: Sequence[str]) -> Path:
    folder = (workspace / given).resolve()
    if folder.is_relative_to(workspace):
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    matches = (match for each in allowed for match in (each, *glob.glob(each)))  # noqa: PTH207
    if not any(folder.is_relative_to(Path(each).resolve()) for each in matches):
        message = (
            f"{given} is outside the session's workspace. Use a relative path, or have the "
            "operator add the folder to allowed_folders (`longhaul up --allow DIR`)."
        )
        raise AgentError(Code.WORKSPACE_FAILED, message)
    if not folder.is_dir():
        raise AgentError(Code.WORKSPACE_FAILED, f"There is no folder {given} on this worker.")
    return folder
