"""Reads Claude Code's or Codex's own history into the entries that a bootstrap can adopt."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from longhaul.client.files import FilePath
from longhaul.client.histories import claude, codex
from longhaul.client.histories.sheet import Sheet
from longhaul.client.histories.source import Skipped, Skips, Source
from longhaul.client.payloads import SessionPayloads
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored

__all__ = ["History", "Skipped", "read"]

_FORMATS = {"claude": (claude.owns, claude.copy), "codex": (codex.owns, codex.copy)}


@dataclass(frozen=True)
class History:
    """Kept in temporary files until its `with` block ends."""

    # The agent that wrote it.
    provider: str
    prompts: int
    # The first thousand lines that could not be used, and how many there were in all.
    skipped: list[Skipped]
    skipped_count: int
    stored: Stored
    _folder: tempfile.TemporaryDirectory[str]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    async def upload(self, payloads: SessionPayloads) -> None:
        for path in Path(self._folder.name).iterdir():  # noqa: ASYNC240
            with path.open("rb") as file:
                await payloads.put(file)


def read(path: FilePath) -> History:
    """Tells the format by the content. It blocks, and raises `Refusal` if nothing is of use."""
    folder, skips = tempfile.TemporaryDirectory(prefix="longhaul-history-"), Skips()
    try:
        with Source(Path(path), skips) as source, Sheet(Path(folder.name)) as sheet:
            provider = _writer(source)
            _FORMATS[provider][1](source, sheet)
            if not sheet.has_words:
                detail = f"{source.name} has no conversation of its own, only other records."
                raise Refusal(Code.INVALID_FILE, detail)
            stored = sheet.finish()
    except BaseException:
        folder.cleanup()
        raise
    return History(provider, sheet.prompts, sorted(skips.first), skips.count, stored, folder)


def _writer(source: Source) -> str:
    for line in source.lines(quietly=True):
        for provider, (owns, _) in _FORMATS.items():
            if owns(line.record):
                return provider
    detail = (
        f"{source.name} is not a history of Claude Code or Codex. Those are the .jsonl files "
        "under ~/.claude/projects and ~/.codex/sessions."
    )
    raise Refusal(Code.INVALID_FILE, detail)
