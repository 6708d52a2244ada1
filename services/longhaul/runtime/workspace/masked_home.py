"""A copy of the agent's conversation files with secrets masked, for checkpoints to be taken from.

The agent appends to its own files at any moment, so masking those in place could miss a line.
A restore puts the secrets back, since a waiting call or a signed thought may hold one.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from longhaul.checkpoints import CheckpointError, Oversize
from longhaul.checkpoints.tree import PERMISSIONS, stamp_of
from longhaul.runtime import linkless
from longhaul.runtime.masking import Mask
from longhaul_contracts import limits


class MaskedHome:
    def __init__(self, home: Path, copy: Path, mask: Mask, max_bytes: int, tenant: str) -> None:
        self._home = home
        self._copy = copy
        self._mask = mask
        self._max_bytes = max_bytes
        self._salt = f"longhaul.{tenant}"
        self._copied: dict[Path, tuple[bytes, int]] = {}

    def updated(self, conversation: Sequence[str]) -> Path:
        """The folder to save from. It blocks."""
        if not (self._mask.version and conversation):
            return self._home
        try:
            kept = {name for name in _files(self._home, conversation) if self._update(name)}
            for gone in set(_files(self._copy, conversation)) - kept:
                (self._copy / gone).unlink()
                self._copied.pop(gone, None)
        except OSError as error:
            raise CheckpointError(f"The conversation cannot be copied: {error}") from error
        return self._copy

    def unmask(self, restored: Path, conversation: Sequence[str]) -> None:
        """For a home that no agent has run in yet. It blocks."""
        for path in map(restored.joinpath, list(_files(restored, conversation))):
            data = path.read_bytes()
            if (filled_in := self._mask.filled_in(data, self._salt)) != data:
                linkless.replace(restored, path, filled_in, path.stat().st_mode & PERMISSIONS)

    def _update(self, name: Path) -> bool:
        try:
            source = linkless.open_regular(self._home, self._home / name)
        except FileNotFoundError:
            source = None
        if not source:
            return False
        with source:
            status = os.fstat(source.fileno())
            if status.st_size > self._max_bytes:
                raise Oversize(f"The conversation's {name} is over checkpoint_bytes.")
            if self._copied.get(name) != (stamp := (stamp_of(status), self._mask.version)):
                target = self._copy / name
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                with target.open("wb") as copy:
                    while lines := source.readlines(limits.MIB):
                        copy.write(self._mask.placeholders(b"".join(lines), self._salt))
                target.chmod(status.st_mode & PERMISSIONS)
                self._copied[name] = stamp
        return True


def _files(home: Path, conversation: Sequence[str]) -> Iterator[Path]:
    """The regular files, relative to `home`. No link is followed."""
    for top in map(home.joinpath, conversation):
        if top.resolve() == top:
            below = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
            for path in (top, *below):
                with contextlib.suppress(FileNotFoundError):
                    if stat.S_ISREG(path.lstat().st_mode):
                        yield path.relative_to(home)
