"""Reads and writes longhaul's own files in an ACP agent's home. It blocks.

They lie at its top, so that no link of the agent's can be on the way to one.
"""

import contextlib
import filecmp
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from longhaul.runtime.system import nofollow
from longhaul_contracts import limits

BOOKMARK = "acp-session.json"
_BOOKMARK_BYTES = 64 * limits.KIB


class Bookmark(BaseModel):
    """Which of the agent's sessions is ours, and what it has been given."""

    session_id: str | None = None
    # The last turn whose prompt the agent was seen to take up.
    turn_id: str | None = None
    # A digest of the instructions that the conversation holds.
    instructions: str | None = None
    # Whether the model has yet to be told that an earlier conversation is gone.
    lost: bool = False
    usd: float = 0


def read_bookmark(home: Path) -> Bookmark:
    if not (file := opened(home, BOOKMARK)):
        return Bookmark()
    with file:
        try:
            return Bookmark.model_validate_json(file.read(_BOOKMARK_BYTES))
        except ValidationError:
            return Bookmark(lost=True)


def opened(home: Path, name: str) -> IO[bytes] | None:
    with contextlib.suppress(OSError):
        return nofollow.open_regular(home, home / name)
    return None


def write(home: Path, name: str, text: str) -> None:
    with replacing(home, name) as file:
        file.write(text.encode())


@contextlib.contextmanager
def replacing(home: Path, name: str) -> Iterator[IO[bytes]]:
    """The file changes all at once, and only if it differs, since a change costs a checkpoint."""
    target = home / name
    with tempfile.NamedTemporaryFile(dir=home, prefix=".part-", delete=False) as file:
        temporary = Path(file.name)
        try:
            yield file
            file.flush()
            plain = target.is_file() and not target.is_symlink()
            if not (plain and filecmp.cmp(temporary, target, shallow=False)):
                temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
