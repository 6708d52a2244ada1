"""Finds what a program needs to run: its package, and a script's interpreter. It blocks."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

_FIRST_LINE_BYTES = 256
_LINKS = 40
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def needs(program: Path, writable: Sequence[Path]) -> list[Path]:
    """The agent can rewrite a file in a writable folder, so what that one asks for is not given."""
    if not (own := _installation(program, writable)):
        return []
    interpreter = _interpreter(program)
    return own + (_installation(interpreter, writable) if interpreter else [])


def _installation(program: Path, writable: Sequence[Path]) -> list[Path]:
    hops = list(_hops(program))
    places = [*hops, *(each.parent.resolve() for each in hops)]
    if any(place.is_relative_to(each) for place in places for each in writable):
        return []
    real = program.resolve()
    prefixes = (program.parent.parent, real.parent.parent)
    return [
        *hops,
        *(each for each in prefixes if any((each / mark).exists() for mark in _ENVIRONMENT_MARKS)),
        *(e for e in real.parents if e.name == "node_modules" or e.parent.name == "site-packages"),
        *([real.parent.parent / "lib"] if real.name.startswith("python") else []),
    ]


def _hops(path: Path) -> Iterator[Path]:
    """The path, and each one that its links lead through."""
    for _ in range(_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))


def _interpreter(program: Path) -> Path | None:
    with contextlib.suppress(PermissionError), program.open("rb") as file:
        if (line := file.readline(_FIRST_LINE_BYTES)).startswith(b"#!"):
            words = os.fsdecode(line[2:]).split()
            names = (each for each in words if Path(each).name != "env" and each[0] != "-")
            found = shutil.which(next(names, ""))
            return Path(found).absolute() if found else None
    return None
