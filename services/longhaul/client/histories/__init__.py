"""Reads Claude Code's or Codex's own history into the entries that a bootstrap can adopt."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from longhaul.client.histories import claude, codex
from longhaul.client.histories.entry_writer import EntryWriter, LeftOut
from longhaul.client.histories.jsonl_reader import Skipped, Skips, Source
from longhaul.transport.files import FilePath
from longhaul.transport.payloads import SessionPayloads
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
    # What was understood and is not taken, such as a rewound stretch, and how much of each.
    left_out: dict[str, int] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def losses(self, lines: int) -> list[str]:
        """All that was not taken, in sentences for a person, naming at most `lines` lines."""
        told = [f"{each.file}:{each.line}: {each.reason}" for each in self.skipped[:lines]]
        if more := self.skipped_count - len(told):
            told.append(f"And {more:,} more lines that could not be used.")
        return told + [f"Left out {what}: {count:,}" for what, count in self.left_out.items()]

    async def upload(self, payloads: SessionPayloads) -> None:
        for path in Path(self._folder.name).iterdir():  # noqa: ASYNC240
            with path.open("rb") as file:
                await payloads.put(file)


def read(path: FilePath) -> History:
    """Tells the format by the content. It blocks, and raises `Refusal` if nothing is of use."""
    folder, skips = tempfile.TemporaryDirectory(prefix="longhaul-history-"), Skips()
    try:
        with Source(Path(path), skips) as source, EntryWriter(Path(folder.name)) as writer:
            provider = _format_of(source)
            _FORMATS[provider][1](source, writer)
            if not writer.has_words:
                detail = f"{source.name} has no conversation of its own, only other records."
                raise Refusal(Code.INVALID_FILE, detail)
            stored = writer.finish()
    except BaseException:
        folder.cleanup()
        raise
    left_out = {each.value: writer.left_out[each] for each in LeftOut if writer.left_out[each]}
    skipped = sorted(skips.first)
    return History(provider, writer.prompts, skipped, skips.count, stored, folder, left_out)


def _format_of(source: Source) -> str:
    for line in source.lines(quietly=True):
        for provider, (owns, _) in _FORMATS.items():
            if owns(line.record):
                return provider
    detail = (
        f"{source.name} is not a history of Claude Code or Codex. Those are the files of JSON, "
        "in UTF-8, under ~/.claude/projects and ~/.codex/sessions. Unpack a .zst with `zstd -d`."
    )
    raise Refusal(Code.INVALID_FILE, detail)
