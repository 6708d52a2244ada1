"""A memory: the files that a tenant's sessions with one key share.

The queries are for people and products. The subjects are how a worker fetches and merges.
"""

import base64
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from longhaul_contracts import limits
from longhaul_contracts.model import Count, Id, Model, Sha256, Time
from longhaul_contracts.subjects import SessionKey

LIST = "longhaul._worker.memory-list"
READ = "longhaul._worker.memory-read"
WRITE = "longhaul._worker.memory-write"

FILES = 1000
FILE_BYTES = 256 * limits.KIB
TOTAL_BYTES = 16 * limits.MIB
PATH_BYTES = 255


def path_fault(path: str) -> str | None:
    if not path.isprintable() or "\\" in path:
        return "holds a backslash, or a character that cannot be printed"
    if len(path.encode()) > PATH_BYTES:
        return f"is over {PATH_BYTES} bytes"
    if {"", ".", ".."} & set(path.split("/")):
        return "must be a file's path within the memory, such as notes/build.md"
    return None


def _checked(path: str) -> str:
    if fault := path_fault(path):
        raise ValueError(fault)
    return path


MemoryKey = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@/+=-]{0,127}$")]
MemoryPath = Annotated[str, Field(min_length=1, max_length=PATH_BYTES), AfterValidator(_checked)]


class MemoriesQuery(Model):
    """Asks for a page of the tenant's memories, in the order of their keys."""

    cursor: MemoryKey | None = None


class MemorySummary(Model):
    key: MemoryKey
    files: Count
    byte_size: Count
    updated_at: Time


class MemoriesPage(Model):
    """The memories that have a file. `cursor`, when present, asks for the next page."""

    memories: list[MemorySummary]
    cursor: MemoryKey | None = None


class MemoryQuery(Model):
    """Asks for the list of a memory's files."""

    key: MemoryKey


class MemoryFile(Model):
    path: str
    byte_size: Count
    sha256: Sha256
    updated_at: Time


class MemoryFiles(Model):
    """In the order of their paths. A key that no session has written to has none."""

    files: list[MemoryFile]


class MemoryFileQuery(Model):
    """Asks for one file of a memory."""

    key: MemoryKey
    path: MemoryPath


class MemoryContent(Model):
    """A file of a memory."""

    path: MemoryPath
    content: str = Field(description="In base64.")

    @classmethod
    def of(cls, path: str, data: bytes) -> "MemoryContent":
        return cls(path=path, content=base64.b64encode(data).decode())

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.content)


class DeleteMemory(Model):
    """Deletes a memory, or one file or folder of it."""

    key: MemoryKey
    path: MemoryPath | None = None


class MemoryDeleted(Model):
    """How many files were deleted."""

    files: Count


class _FromWorker(Model):
    """It reaches only the memory that the session is bound to."""

    lease: Id
    session: SessionKey


class List(_FromWorker):
    """The journal numbers a session's writes. `seen` is the last that its folder knows of."""

    seen: Count | None = None


class Listing(Model):
    # Each path to its content's hash.
    files: dict[str, Sha256]
    # The files whose changes the session has merged since `seen`, and the last number of all.
    merged: list[str]
    seen: Count


class Read(_FromWorker):
    paths: Annotated[list[MemoryPath], Field(max_length=FILES)]


class Contents(Model):
    """As many of the files as fit a message. There are none only if none of them exists."""

    files: list[MemoryContent]


class Write(_FromWorker):
    """Merges the session's change to `path`, by putting `file` there or beside it.

    Without a `file`, it deletes `path`. A repeat, which has the same `seen`, changes nothing.
    """

    seen: Count
    path: MemoryPath
    file: MemoryContent | None = None
    # The hash of what it replaces, if anything.
    replaces: Sha256 | None = None


class Written(Model):
    # `changed`: something else than `replaces` is there. `taken`: the name is a folder's, lies
    # under a file's, or differs from one only in case.
    outcome: Literal["done", "changed", "taken", "full"]
    seen: Count
