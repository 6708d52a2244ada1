"""Reads the JSON objects of a file that may be damaged, a line at a time, and notes the rest."""

import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal

Record = dict[str, Any]

FILE_BYTES = 2048 * limits.MIB
LINE_BYTES = 64 * limits.MIB
_LISTED = 1000
# A crash can leave a run of NULs where a file was about to grow.
_BLANK = " \t\r\n\0\ufeff\u2028"


class Skipped(NamedTuple):
    file: str
    line: int
    reason: str


@dataclass
class Skips:
    first: list[Skipped] = field(default_factory=list)
    count: int = 0


class Line(NamedTuple):
    number: int
    offset: int
    record: Record


class Source:
    def __init__(self, path: Path, skips: Skips) -> None:
        self.path, self.skips = path, skips
        self.name = os.fsencode(path.name).decode(errors="replace")
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Refusal(Code.INVALID_FILE, f"{self.name} is not a regular file.")
        if status.st_size > FILE_BYTES:
            detail = f"{self.name} is over the limit of {FILE_BYTES // limits.MIB:,} MiB."
            raise Refusal(Code.FRAME_TOO_LARGE, detail)
        self._file = path.open("rb")
        self._document = self._as_one_object() if status.st_size <= LINE_BYTES else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def skip(self, number: int, reason: str) -> None:
        self.skips.count += 1
        if len(self.skips.first) < _LISTED:
            self.skips.first.append(Skipped(self.name, number, reason))

    def unknown(self, number: int, what: str, value: object) -> None:
        kind = value.get("type") if isinstance(value, dict) else None
        self.skip(number, f"has an unknown or malformed {what}, of the type {kind!a:.60}")

    def lines(self, quietly: bool = False) -> Iterator[Line]:
        if self._document:
            yield Line(1, 0, self._document)
            return
        file = self._file
        file.seek(0)
        for number in count(1):
            offset, data = file.tell(), file.readline(LINE_BYTES + 1)
            if not data:
                return
            record: Record | str | None
            if len(data) > LINE_BYTES:
                while data and not data.endswith(b"\n"):
                    data = file.readline(limits.MIB)
                record = f"is over {LINE_BYTES // limits.MIB} MiB"
            else:
                record = _parsed(data)
            if isinstance(record, dict):
                yield Line(number, offset, record)
            elif record and not quietly:
                self.skip(number, record)

    def at(self, offset: int) -> Record:
        """A record that `lines` has given."""
        if self._document:
            return self._document
        self._file.seek(offset)
        if not isinstance(record := _parsed(self._file.readline(LINE_BYTES + 1)), dict):
            raise Refusal(Code.INVALID_FILE, f"{self.name} changed while it was read. Try again.")
        return record

    def _as_one_object(self) -> Record | None:
        """Codex's first releases wrote one indented object, which counts as the only line."""
        if self._file.readline(limits.KIB).decode(errors="replace").strip(_BLANK) != "{":
            return None
        self._file.seek(0)
        return record if isinstance(record := _parsed(self._file.read()), dict) else None


def _parsed(data: bytes) -> Record | str | None:
    """The record, or what is wrong with the line; None for a blank one."""
    if not (text := data.decode(errors="replace").strip(_BLANK)):
        return None
    try:
        value = loads(text)
    except (RecursionError, ValueError):
        return "is not JSON" if data.endswith(b"\n") else "is cut short"
    return value if isinstance(value, dict) else "is not a JSON object"


def loads(text: str) -> Any:
    """Half of a surrogate pair, which UTF-8 cannot carry, becomes U+FFFD."""
    value = json.loads(text, strict=False)
    if "\\ud" in text or "\\uD" in text:
        data = json.dumps(value, ensure_ascii=False).encode("utf-16-le", "surrogatepass")
        return json.loads(data.decode("utf-16-le", "replace"))
    return value
