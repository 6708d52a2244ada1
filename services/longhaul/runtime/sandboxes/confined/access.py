"""Decides which of the worker's files a confined command may read, and which it may write.

Nothing is there unless it is listed. Of two listed paths, the inner one decides for what is in it.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Enclosure
from longhaul.runtime.sandboxes.confined import installations
from longhaul_contracts.errors import Code

Right = Literal["read", "write", "hide"]

_OWN = (Path("/"), Path("/proc"), Path("/dev"), Path("/tmp"))


class Access:
    """Its methods block."""

    def __init__(
        self,
        enclosure: Enclosure,
        program: Path | None,
        read_only: Sequence[Path],
        shared: Sequence[Path],
    ) -> None:
        self._private = [each.resolve() for each in enclosure.private]
        self._secret = [*self._private, Path.home().resolve()]
        chosen = [each.expanduser().absolute() for each in (*read_only, *shared)]
        for each in chosen:
            each.stat()
        for each in (*enclosure.folders[1:], *map(Path.resolve, chosen)):
            self._check(each)
        writable = [enclosure.home, *enclosure.folders, *(e.expanduser().resolve() for e in shared)]
        common = installations.common().items()
        real = {path: target for path, target in common if not is_within(target, self._private)}
        real |= installations.resolved(chosen)
        for each in filter(None, (program, *filter(os.path.isfile, enclosure.scripts))):
            real |= installations.resolved(installations.needs(each, writable))
        # What the agent may write to, it may have filled with links to whatever it wants to see.
        real = {
            path: target
            for path, target in real.items()
            if target not in _OWN
            and (path in chosen or not (is_within(path, writable) or is_within(target, writable)))
        }
        self.links = {path: target for path, target in real.items() if path != target}
        # By real path. Each change makes a new one.
        self.rights: dict[Path, Right] = {
            **dict.fromkeys(real.values(), "read"),
            **_writing(writable),
            **{each: "hide" for each in self._secret if each.exists() and each != Path("/")},
        }

    def share(self, folder: Path, writable: bool) -> None:
        self._check(folder)
        around = next((self.rights[e] for e in (folder, *folder.parents) if e in self.rights), None)
        if folder.is_symlink():
            self.links, self.rights = self.links | {folder: folder.resolve()}, dict(self.rights)
        elif around not in ("write", "write" if writable else "read"):
            rights = dict(self.rights)
            if writable:
                rights = {e: r for e, r in rights.items() if r != "read" or folder not in e.parents}
            added: dict[Path, Right] = _writing([folder]) if writable else {folder: "read"}
            self.rights = rights | added

    def _check(self, folder: Path) -> None:
        if folder in self._secret or folder in _OWN or is_within(folder, self._private):
            message = (
                f"The sandbox cannot show {folder}: it would give away the worker's own files or "
                "other sessions'. Choose another folder."
            )
            raise AgentError(Code.SANDBOX_FAILED, message)


def open_real(path: Path) -> int:
    """Another session may be able to put a link in the place of a folder of the user's."""
    fd = os.open(path, os.O_PATH)
    if Path(f"/proc/self/fd/{fd}").readlink() != path:
        os.close(fd)
        raise OSError(f"{path} has become a link")
    return fd


def _writing(folders: Sequence[Path]) -> dict[Path, Right]:
    """Less what the worker runs unconfined."""
    code = (each for each in installations.WORKERS_CODE if is_within(each, folders))
    return {**dict.fromkeys(folders, "write"), **dict.fromkeys(code, "read")}


def is_within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.parts[: len(each.parts)] == each.parts for each in folders)
