"""Checks skills, and rewrites each SKILL.md as both Claude Code and Codex read it. It blocks."""

import codecs
import contextlib
import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from longhaul.transport import skill_archive
from longhaul.transport.skill_archive import MAIN, BadSkill, Skill
from longhaul_contracts import limits

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FRONT_CHARS = 16 * limits.KIB
_DEPTH = 16
# A value that people write as it is, though YAML wants it in quotes.
_UNQUOTED = re.compile(r"^([\w-]+): +((?:[`@*]|[^\"'{|>\s].*(?:: |\] \[)).*)$", re.MULTILINE)
_FIRST_KEY = re.compile(r"^( *)[^#\s]", re.MULTILINE)
_EXAMPLE = "Start it with the lines `---`, `description: When to use this skill` and `---`."
_MAY_BE_A_SKILL = re.compile(
    r"(?!\.|readme|licen[cs]e|notice|changelog|contributing).*\.(md|markdown)(\.txt)?", re.I
)


def add_folder(found: dict[str, Skill], folder: Path, top: Path) -> None:
    """Raises `BadSkill`, and then adds nothing."""
    name = skill_archive.name_of(folder)
    skill_archive.add(found, name, skill_archive.read(folder, top))
    try:
        _mend(name, found[name], str(folder / MAIN))
    except BadSkill:
        del found[name]
        raise


def from_archive(data: bytes) -> dict[str, Skill]:
    """Raises `BadSkill`."""
    found = skill_archive.unpack(data)
    for name, skill in found.items():
        _mend(name, skill, f"{name}/{MAIN}")
    return found


def _mend(name: str, skill: Skill, shown: str) -> None:
    data = skill[MAIN].data
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeDecodeError:
        raise BadSkill(f"{shown} is not UTF-8 text. Save it as that.") from None
    if not (found := _FRONT_MATTER.match(text)):
        if text.lstrip().startswith("---"):
            raise BadSkill(f"{shown} has no line `---` to end its front matter.")
        raise BadSkill(f"{shown} has no front matter. {_EXAMPLE}")
    if len(front := found[1]) > _FRONT_CHARS:
        raise BadSkill(f"{shown} has over {_FRONT_CHARS:,} characters of front matter.")
    front = re.sub(r"(?im)^(name|description)(?=:)", lambda key: key[0].lower(), front)
    try:
        fields = _fields(front, shown)
    except BadSkill:
        front = _UNQUOTED.sub(lambda line: f"{line[1]}: {_quoted(line[2].strip())}", front)
        fields = _fields(front, shown)
    if "name" not in fields:
        indent = _FIRST_KEY.search(front)
        front = f"{indent[1] if indent else ''}name: {_quoted(name)}\n{front}"
        fields = _fields(front, shown)
    for key in ("description", "name"):
        if not (isinstance(value := fields.get(key), str) and value.strip()):
            raise BadSkill(f"{shown} needs a `{key}` in its front matter, as text.")
    skill[MAIN] = skill[MAIN]._replace(data=f"---\n{front}---{text[found.end() :]}".encode())


def _fields(front: str, shown: str) -> dict[Any, Any]:
    yaml = YAML(typ="base", pure=True)
    yaml.max_depth = _DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):
            fields = yaml.load(front)
    except (YAMLError, AssertionError, TypeError, ValueError, OverflowError) as error:
        mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
        place = f"{shown}:{mark.line + 2}" if mark else shown
        why = "Check the indentation, put the text in quotes, and give no key twice."
        raise BadSkill(f"{place}: the front matter is not YAML. {why}") from None
    return fields if isinstance(fields, dict) else {}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def refuse_strays(top: Path, found: dict[str, Skill]) -> None:
    """Names a Markdown file that looks meant as a skill, and that no skill holds or links to."""
    folders = set(skill_archive.find(top))
    held = {file.data for skill in found.values() for file in skill.values()}
    for at, inner, names in os.walk(top):
        folder = Path(at)
        if folder in folders:
            inner.clear()
            continue
        inner[:] = sorted(each for each in inner if not each.startswith("."))
        for path in (folder / each for each in sorted(names) if _MAY_BE_A_SKILL.fullmatch(each)):
            data = b""
            with contextlib.suppress(OSError):
                if path.is_file() and path.stat().st_size <= skill_archive.TOTAL_BYTES:
                    data = path.read_bytes()
            has_front_matter = data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"---")
            if (folder == top or has_front_matter or not found) and data not in held:
                name = path.stem if folder == top else folder.name
                raise BadSkill(
                    f"{path} is not read, since a skill is a folder with a {MAIN}. "
                    f"Make it {top / name / MAIN}, or move it out of {top}."
                )
