"""Reads and writes a service's variables, in the form that systemd and sh both read alike."""

import re
from collections.abc import Mapping
from pathlib import Path

from longhaul.documents import BadFile, document
from longhaul.stack.data_folder import write_private

NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_SPECIAL = r'["\\$`]'
_LINE = re.compile(
    rf"""[ \t]*(?:\#.*|(?:export[ ]+)?(?P<name>{NAME})[ \t]*=[ \t]*
    (?:"(?P<double>(?:\\[\s\S]|[^"\\])*+)"|'(?P<single>[^']*+)'|(?P<bare>[^"'\n]*+))[ \t]*)?\n""",
    re.VERBOSE,
)
_HEADING = "# The variables of a longhaul service. Restart it after a change.\n"


def read(path: Path) -> dict[str, str]:
    """As a person may have edited it."""
    text = document.text(path) + "\n" if path.exists() else ""
    values, at = {}, 0
    while at < len(text):
        if not (line := _LINE.match(text, at)):
            number = text.count("\n", 0, at) + 1
            raise BadFile(f'{path}:{number}: is not NAME="value".')
        if line["name"]:
            unescaped = re.sub(rf"\\({_SPECIAL})", r"\1", line["double"] or "")
            values[line["name"]] = unescaped or line["single"] or (line["bare"] or "").strip()
        at = line.end()
    return values


def write(path: Path, values: Mapping[str, str]) -> None:
    escaped = {name: re.sub(_SPECIAL, r"\\\g<0>", value) for name, value in sorted(values.items())}
    write_private(path, _HEADING + "".join(f'{name}="{each}"\n' for name, each in escaped.items()))
