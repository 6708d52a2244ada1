"""A session's copy of its memory, and what each file was when it was fetched. It blocks.

Both lie in the home, so a checkpoint has them as they were at one moment. The agent can change
either, and no link is followed.
"""

import contextlib
import hashlib
import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from longhaul.checkpoints.tree import OPEN_FOLDER
from longhaul.runtime.system import nofollow
from longhaul_contracts import limits, memory
from longhaul_contracts.model import Count, Model, Sha256

FOLDER = "memory"
# The record, and each base under its hash.
_PRIVATE = (".longhaul", "memory")
_RECORD = "record.json"
_RECORD_BYTES = 4 * limits.MIB
# Past this a scan stops, since the agent may have put anything there.
_ENTRIES = 10 * memory.FILES
_TOO_BIG = f"it is over {memory.FILE_BYTES // limits.KIB} KiB"


class _Record(Model):
    owner: str
    seen: Count
    bases: dict[memory.MemoryPath, Sha256]
    # What was about to be written. It is a file's base if the file turns out to have it.
    incoming: dict[memory.MemoryPath, Sha256]


@dataclass
class Scan:
    # Each file that can be shared, to its hash.
    files: dict[str, str] = field(default_factory=dict)
    # Anything else, and why it cannot be. The folder itself is "".
    unusable: dict[str, str] = field(default_factory=dict)

    def hides(self, path: str) -> bool:
        """Whether it is, or lies under, something unusable. Nothing is known of it then."""
        return any(each in self.unusable for each in (path, *_folders_of(path), ""))


class MemoryFolder:
    def __init__(self, home: Path, owner: str) -> None:
        self._home, self._owner = home, owner
        self._top, self._private = home / FOLDER, home.joinpath(*_PRIVATE)
        # The hash of each file before the session's own changes, which is a merge's base.
        self.bases: dict[str, str] = {}
        # The last of the session's writes that the folder knows of. None without a record.
        self.seen: int | None = None
        try:
            data = nofollow.read(home, self._private / _RECORD, _RECORD_BYTES)
            record = _Record.model_validate_json(data or b"", extra="ignore")
        except ValidationError:
            return
        if record.owner != owner:  # A fork has its parent's changes, which are not its to merge.
            with nofollow.entered(home, ()) as folder:
                shutil.rmtree(FOLDER, ignore_errors=True, dir_fd=folder)
            return
        self.bases, self.seen = dict(record.bases), record.seen
        for path, sha256 in record.incoming.items():
            if self._hash_of(path) == sha256:
                self.bases[path] = sha256

    def make(self) -> None:
        """A folder that has gone as a whole is fetched again, and deletes nobody's files."""
        if not self._is_there():
            self.bases = {}
        with nofollow.entered(self._home, [FOLDER], create=True):
            pass

    def scan(self) -> Scan:
        found, waiting, room = Scan(), [""], _ENTRIES
        while waiting:
            folder = waiting.pop()
            try:
                with nofollow.entered(self._home, [FOLDER, *Path(folder).parts]) as fd:
                    names = sorted(os.listdir(fd))  # noqa: PTH208
                    if len(names) > room:
                        found.unusable[folder] = f"the memory has over {_ENTRIES:,} entries"
                        continue
                    room -= len(names)
                    for name in names:
                        waiting += self._look_at(found, str(Path(folder, name)), fd)
            except OSError as error:
                found.unusable[folder] = f"it cannot be read ({error.strerror})"
        return found

    def _look_at(self, found: Scan, path: str, within: int) -> list[str]:
        """Gives it back if it is a folder to look into."""
        try:
            status = os.lstat(Path(path).name, dir_fd=within)
            if fault := memory.path_fault(path):
                found.unusable[path] = f"its path {fault}"
            elif Path(path).name.casefold() == ".git":
                found.unusable[path] = "it is git's"
            elif stat.S_ISDIR(status.st_mode):
                return [path]
            elif not stat.S_ISREG(status.st_mode):
                found.unusable[path] = "it is a link or a special file"
            elif status.st_size > memory.FILE_BYTES:
                found.unusable[path] = _TOO_BIG
            else:
                found.files[path] = digest(self.read(path))
        except FileNotFoundError:
            pass
        except OSError as error:
            found.unusable[path] = f"it cannot be read ({error.strerror})"
        return []

    def read(self, path: str) -> bytes:
        if file := nofollow.open_regular(self._home, self._top / path):
            with file:
                if len(data := file.read(memory.FILE_BYTES + 1)) <= memory.FILE_BYTES:
                    return data
        raise OSError(0, "it changed while it was read")

    def base(self, path: str) -> bytes:
        """Empty for a new file, or if the agent has damaged it."""
        if not (sha256 := self.bases.get(path)):
            return b""
        data = nofollow.read(self._home, self._private / sha256, memory.FILE_BYTES) or b""
        return data if digest(data) == sha256 else b""

    def merged(self, path: str, data: bytes | None) -> None:
        """The session's change is in the shared memory, so it is a change no longer."""
        if data is None:
            self.bases.pop(path, None)
            return
        self.bases[path] = digest(data)
        with contextlib.suppress(OSError):  # Without its base, a later merge keeps both sides.
            nofollow.replace(self._home, self._private / digest(data), data)

    def update(self, before: Scan, files: dict[str, bytes | None]) -> None:
        """Writes or removes each, unless it has changed since the scan, or its place is taken."""
        self._save({path: digest(data) for path, data in files.items() if data is not None})
        for path, data in sorted(files.items(), key=lambda each: each[1] is not None):
            if self._hash_of(path) != before.files.get(path):
                continue
            if data is None:
                self._remove(path)
            elif path in before.files or self._make_room(path):
                nofollow.replace(self._home, self._top / path, data, 0o644)
            else:
                continue
            self.merged(path, data)
        self._save({})
        with nofollow.entered(self._home, _PRIVATE) as folder:
            for name in set(os.listdir(folder)) - {_RECORD, *self.bases.values()}:  # noqa: PTH208
                with contextlib.suppress(OSError):
                    os.unlink(name, dir_fd=folder)

    def _save(self, incoming: dict[str, str]) -> None:
        record = _Record(
            owner=self._owner, seen=self.seen or 0, bases=self.bases, incoming=incoming
        ).encode()
        if nofollow.read(self._home, self._private / _RECORD, _RECORD_BYTES) != record:
            nofollow.replace(self._home, self._private / _RECORD, record)

    def _is_there(self) -> bool:
        try:
            os.close(os.open(self._top, OPEN_FOLDER))
        except PermissionError:
            return True
        except OSError:
            return False
        return True

    def _hash_of(self, path: str) -> str | None:
        try:
            return digest(self.read(path))
        except OSError:
            return None

    def _make_room(self, path: str) -> bool:
        """Whether a new file can go there without taking the place of anything."""
        *folders, name = path.split("/")
        try:
            with nofollow.entered(self._home, [FOLDER, *folders]) as folder:
                os.rmdir(name, dir_fd=folder)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def _remove(self, path: str) -> None:
        """With the folders that this leaves empty."""
        *folders, name = path.split("/")
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError),
            nofollow.entered(self._home, [FOLDER, *folders]) as folder,
        ):
            os.unlink(name, dir_fd=folder)
        with contextlib.suppress(OSError):
            while folders:
                name = folders.pop()
                with nofollow.entered(self._home, [FOLDER, *folders]) as folder:
                    os.rmdir(name, dir_fd=folder)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _folders_of(path: str) -> list[str]:
    return [str(each) for each in Path(path).parents[:-1]]
