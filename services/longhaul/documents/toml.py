"""Reads TOML, and finds the line of a key."""

import bisect
import contextlib
import tomllib
from pathlib import Path

from longhaul.documents.document import BadFile, Document
from longhaul.documents.spelling import NO_BREAK, Keys

# What ends a value that the end of a line may leave open.
_CLOSERS = ("", "]", "]}", "]]", '"""', "'''")


def parse(source: str, path: Path) -> Document:
    """`path` is where the text is from."""

    def place(keys: Keys) -> str:
        """tomllib keeps no positions, so this seeks the fewest lines that hold the keys."""
        lines = source.split("\n")
        line = bisect.bisect(range(len(lines)), False, key=lambda n: _holds(lines[:n], keys))
        return f"{path}:{max(line, 1)}"

    try:
        return Document(tomllib.loads(source), place)
    except RecursionError:
        raise BadFile(f"{path} is nested too deeply.") from None
    except ValueError as error:
        hint = f". It {NO_BREAK}" if "\xa0" in source else ""
        raise BadFile(f"{path} is not valid TOML: {error}{hint}") from None


def _holds(lines: list[str], keys: Keys) -> bool:
    for closer in _CLOSERS:
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return Document(tomllib.loads("\n".join([*lines, closer])), str).written(keys) == keys
    return False
