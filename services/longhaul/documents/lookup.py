"""Finds a file under any letter case of its name, and does not pass over a misnamed one."""

import re
from collections.abc import Callable
from pathlib import Path

from longhaul.documents.document import BadFile, contents
from longhaul.documents.spelling import near

_DATA = (".toml", ".tml", ".yaml", ".yml", ".json", ".ini", ".txt")
_PROSE = (".md", ".markdown", ".txt")
_RULES = re.compile(
    rb"^[^\w#\n]*(policy|guards|budget|tenant_budgets|allow|approve|deny)[\"' ]*[:=.\]]",
    re.IGNORECASE | re.MULTILINE,
)


def find(folder: Path, name: str, matters: Callable[[Path], bool] = Path.is_file) -> Path | None:
    """Without the file, one with a near name is a mistake if it `matters`."""
    names = (name, name.replace(".yaml", ".yml"))
    found = sorted(each for each in folder.glob("*") if each.name.casefold() in names)
    if len(found) > 1:
        raise BadFile(f"Both {found[0]} and {found[1]} exist. Keep one.")
    if not found:
        for each in filter(matters, lookalikes(folder, name)):
            raise BadFile(f"{each} is not read under that name. Did you mean {name}?")
    return found[0] if found else None


def lookalikes(folder: Path, wanted: str) -> list[Path]:
    stem, suffixes = Path(wanted).stem, _PROSE if wanted.endswith(_PROSE) else _DATA

    def is_like(name: str) -> bool:
        bare = Path(name.removesuffix(".txt")).stem.lstrip(".")
        return name.endswith(suffixes) and bool(near(bare, [stem], 0.8)) and "." not in bare

    return sorted(each for each in folder.glob("*") if is_like(each.name.casefold().strip()))


def holds_rules(path: Path) -> bool:
    try:
        return path.is_file() and bool(_RULES.search(contents(path).replace(b"\0", b"")))
    except BadFile:
        return False
