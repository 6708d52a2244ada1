"""Finds the installed files of longhaul and of all that it needs. Nothing is downloaded."""

import json
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import longhaul
import longhaul_contracts
from longhaul import build
from longhaul.pack.archive import Entries
from longhaul.settings.providers import DESCRIPTORS, describe

_OURS = "longhaul-agents"
# They tell where and how a package was installed, and so would differ between machines.
_LOCAL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")


class Missing(Exception):
    pass


def needed(provider: str, include: Iterable[str], with_program: bool) -> Entries:
    ours = f"{_OURS}[{describe(provider).extra}]"
    entries: Entries = {}
    for name, package in _closure([ours, *include]).items():
        entries |= _own(package) if name == _OURS else dict(_installed(package))
    if with_program:
        return entries
    programs = tuple(each.bundled for each in DESCRIPTORS.values() if each.bundled)
    return {
        name: source
        for name, source in entries.items()
        if not name.startswith(programs) or name.endswith(".py")
    }


def _closure(wanted: list[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    queue = list(map(Requirement, wanted))
    while queue:
        name = canonicalize_name((requirement := queue.pop()).name)
        try:
            package = found[name] = found.get(name) or metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise Missing(f"The pack needs {name}, which is not installed here.") from None
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                for each in map(Requirement, package.requires or ()):
                    if not each.marker or each.marker.evaluate({"extra": extra}):
                        queue.append(each)
    return found


def _installed(package: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not package.files or origin.get("dir_info", {}).get("editable"):
        raise Missing(f"{package.name} does not list its files. Install it with pip, without -e.")
    for file in package.files:
        is_local = file.parts[0].endswith(".dist-info") and file.name in _LOCAL
        # Scripts lie outside, and name this machine's Python.
        if not (is_local or file.suffix == ".pyc" or file.parts[0] in ("..", "/")):
            yield file.as_posix(), Path(str(package.locate_file(file)))


def _own(package: metadata.Distribution) -> Entries:
    """From wherever they were imported, which may be a checkout."""
    entries: Entries = {
        file.as_posix(): Path(str(package.locate_file(file)))
        for file in package.files or ()
        if file.parts[0].endswith(".dist-info") and file.name not in _LOCAL
    }
    for folder in map(Path, (*longhaul.__path__, *longhaul_contracts.__path__)):
        for path in folder.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                entries[path.relative_to(folder.parent).as_posix()] = path
    stamp = {name: value for name, value in build.facts().items() if name != "version"}
    return entries | {f"longhaul/{build.STAMP.name}": json.dumps(stamp).encode()}
