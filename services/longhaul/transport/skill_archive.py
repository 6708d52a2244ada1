"""Reads skills from folders, and puts them in the zip archive that a bootstrap names.

A skill is a folder with a SKILL.md, and any other files. The archive has a folder for each.
"""

import io
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from longhaul_contracts import limits

MAIN = "SKILL.md"
FILES = 2000
TOTAL_BYTES = 16 * limits.MIB
# With room for the names.
ARCHIVE_BYTES = TOTAL_BYTES + 8 * limits.MIB

_NAME_CHARS = 64
_PATH_BYTES = 255
# As in skills/writing/release-notes/SKILL.md.
_GROUP_DEPTH = 3
_LEFT_OUT = re.compile(r"\.git|__pycache__|__macosx|\.ds_store|\.env(\.(?!example$).*)?", re.I)
_MISNAMED = re.compile(r"skills?(\.md|\.markdown|\.txt)+", re.I)
_TOO_MUCH = f"Skills may have {FILES:,} files and {TOTAL_BYTES // limits.MIB} MiB in all."


class BadSkill(ValueError):
    """Its message names the file and the cause."""


class SkillFile(NamedTuple):
    data: bytes
    is_executable: bool


# Its files, by their paths within it.
Skill = dict[str, SkillFile]


def pack(folders: Iterable[str | os.PathLike[str]]) -> bytes:
    """Each folder is a skill, or holds some. It blocks."""
    skills: dict[str, Skill] = {}
    for top in map(Path, folders):
        if not (found := list(find(top))):
            raise BadSkill(f"{top} has no {MAIN}, and nor has a folder in it.")
        for folder in found:
            add(skills, name_of(folder), read(folder, top))
    return archive(skills)


def find(folder: Path, depth: int = _GROUP_DEPTH) -> Iterator[Path]:
    """The folder, if it is meant as a skill; or else those in it that are."""
    try:
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        inner = [each for each in entries if each.is_dir()] if depth else []
    except OSError as error:
        raise BadSkill(f"{folder} cannot be read: {error.strerror}.") from None
    if any(each.name.casefold() == MAIN.casefold() for each in entries):
        yield folder
    elif found := [skill for each in inner for skill in find(each, depth - 1)]:
        yield from found
    elif any(_MISNAMED.fullmatch(each.name) for each in entries):
        yield folder


def name_of(folder: Path) -> str:
    return folder.name if folder.name not in ("", "..") else folder.resolve().name


def read(folder: Path, top: Path) -> Skill:
    """A link is followed if it stays in the skill or in `top`, where the skill was found."""
    skill: Skill = {}
    roots, waiting, room = (folder.resolve(), top.resolve()), [folder], TOTAL_BYTES
    try:
        for _ in range(FILES):
            for path in sorted(waiting.pop().iterdir()):
                if _LEFT_OUT.fullmatch(path.name):
                    continue
                if not any(map(Path(os.path.realpath(path)).is_relative_to, roots)):
                    raise BadSkill(f"{path} is a link out of {top}. Put the file itself there.")
                if stat.S_ISDIR(mode := path.stat().st_mode):
                    waiting.append(path)
                elif stat.S_ISREG(mode):
                    with path.open("rb") as file:
                        data = file.read(room + 1)
                    name = path.relative_to(folder).as_posix()
                    skill[name] = SkillFile(data, bool(mode & stat.S_IXUSR))
                    if (room := room - len(data)) < 0 or len(skill) > FILES:
                        raise BadSkill(f"{folder} is too big. {_TOO_MUCH}")
            if not waiting:
                return skill
    except OSError as error:
        raise BadSkill(f"{error.filename or folder} cannot be read: {error.strerror}.") from None
    raise BadSkill(f"{folder} has over {FILES:,} folders.")


def add(skills: dict[str, Skill], name: str, skill: Skill) -> None:
    """Checks its names and the limits, and gives its SKILL.md exactly that name."""
    if len(name) > _NAME_CHARS or name.startswith("."):
        why = f"has at most {_NAME_CHARS} characters, and no dot at its start"
        raise BadSkill(f"The skill {name[:100]!r} needs another name: one {why}.")
    if name.casefold() in map(str.casefold, skills):
        raise BadSkill(f"Two skills are named {name!r}. Rename one's folder.")
    for path in skill:
        whole = f"{name}/{path}"
        is_plain = whole.isprintable() and not {"", ".", ".."} & set(whole.split("/"))
        if not is_plain or "\\" in whole or len(whole.encode()) > _PATH_BYTES:
            raise BadSkill(f"{whole[:100]!r} is not a plain path of at most {_PATH_BYTES} bytes.")
        if any(str(each) in skill for each in Path(path).parents):
            raise BadSkill(f"{whole} lies under what is also a file.")
    mains = [each for each in skill if each.casefold() == MAIN.casefold()]
    if len(mains) > 1:
        raise BadSkill(f"The skill {name} has both {mains[0]} and {mains[1]}. Keep one.")
    if not mains:
        like = next(filter(_MISNAMED.fullmatch, skill), None)
        raise BadSkill(f"The skill {name} has no {MAIN}." + (f" Rename {like}." if like else ""))
    files = [file for each in (*skills.values(), skill) for file in each.values()]
    if len(files) > FILES or sum(len(each.data) for each in files) > TOTAL_BYTES:
        raise BadSkill(f"The skill {name} is one too many. {_TOO_MUCH}")
    skills[name] = {MAIN if path in mains else path: file for path, file in skill.items()}


def archive(skills: Mapping[str, Skill]) -> bytes:
    """The same files give the same bytes anywhere, so a reconnect names the same archive."""
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as zipped:
        for name in sorted(skills):
            for path, file in sorted(skills[name].items()):
                member = zipfile.ZipInfo(f"{name}/{path}")
                member.create_system = 3
                member.external_attr = (stat.S_IFREG | mode_of(file)) << 16
                zipped.writestr(member, file.data)
    return output.getvalue()


def unpack(data: bytes) -> dict[str, Skill]:
    found: dict[str, Skill] = {}
    room = TOTAL_BYTES
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            if len(members := [e for e in zipped.infolist() if not e.is_dir()]) > FILES:
                raise BadSkill(_TOO_MUCH)
            for member in members:
                name, _, path = member.filename.partition("/")
                mode = member.external_attr >> 16
                if any(map(_LEFT_OUT.fullmatch, member.filename.split("/"))):
                    continue
                if not path or stat.S_IFMT(mode) not in (0, stat.S_IFREG):
                    raise BadSkill(f"{member.filename[:100]!r} is not a file in a skill's folder.")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise BadSkill("The archive must be stored or deflated.")
                with zipped.open(member) as file:
                    content = file.read(room + 1)
                if (room := room - len(content)) < 0:
                    raise BadSkill(_TOO_MUCH)
                found.setdefault(name, {})[path] = SkillFile(content, bool(mode & stat.S_IXUSR))
    except BadSkill:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError) as why:
        raise BadSkill(f"It is not a zip archive that can be read: {why}") from None
    skills: dict[str, Skill] = {}
    for name, skill in found.items():
        add(skills, name, skill)
    return skills


def mode_of(file: SkillFile) -> int:
    return 0o755 if file.is_executable else 0o644
