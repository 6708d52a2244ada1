"""Finds what programs need to run: their packages, libraries and interpreters. It blocks.

The folder around a `bin` may hold a tool's sign-in too, as ~/.cargo and ~/.docker do. So only its
parts that hold code are shown.
"""

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

SYSTEM = [Path("/", each) for each in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")]
# It runs longhaul's own helpers in a sandbox.
PYTHON = Path(sys.executable).resolve()

_FIRST_LINE_BYTES = 256
_LINKS = 40
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
_PARTS = (*_PROGRAM_FOLDERS, "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# By a name that marks the kind of installation, its further parts.
_MORE_PARTS = {
    # Not pyenv.d/exec, whose hook fails `pip install` where it cannot write new shims.
    "shims": ("versions", "version", "plugins", "pyenv.d/[!e]*", "completions", "installs"),
    "conda-meta": ("conda-meta", "etc", "ssl", "*-conda*"),
    "go.env": ("go.env", "VERSION", "pkg", "src"),
    "release": ("release", "conf", "jmods"),
    "Cellar": ("Cellar", "opt"),
}


def on_path() -> list[Path]:
    """For all that the worker's PATH offers."""
    folders = [Path(each) for each in os.get_exec_path() if os.path.isdir(each)]  # noqa: PTH112
    found = [path for e in folders if e.is_absolute() for path in _offered(e, e.stat().st_mtime_ns)]
    rustup = (Path(each) for each in variables().values())
    return [*found, *_installation(PYTHON), *rustup]


def variables() -> dict[str, str]:
    """rustup looks for its toolchains in the home, which is not the agent's."""
    toolchains = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    return {"RUSTUP_HOME": str(toolchains)} if os.path.isdir(toolchains) else {}  # noqa: PTH112


def needs(program: Path, writable: Sequence[Path]) -> list[Path]:
    """The agent can rewrite a file in a writable folder, so what that one asks for is not given."""
    found: list[Path] = []
    for each in filter(None, (program, _interpreter(program))):
        hops = list(_hops(each))
        places = [*hops, *(hop.parent.resolve() for hop in hops)]
        if any(place.is_relative_to(folder) for place in places for folder in writable):
            break
        found += [*hops, *_installation(each)]
    return found


@functools.lru_cache(maxsize=256)
def _offered(folder: Path, _changed_ns: int) -> list[Path]:
    """With the installations that its links lead into, as those of pipx and uv do."""
    found = [folder, *_parts_around(folder)]
    if folder.resolve().parent not in (Path("/"), Path("/usr")):
        with contextlib.suppress(OSError, RuntimeError):
            for link in filter(Path.is_symlink, folder.iterdir()):
                if link.is_file() and os.access(link, os.X_OK):
                    found += [*_hops(link), *_installation(link)]
    return list(dict.fromkeys(found))


def _installation(program: Path) -> list[Path]:
    real = program.resolve()
    return [
        real,
        *(part for each in {program.parent, real.parent} for part in _parts_around(each)),
        *(e for e in real.parents if e.name == "node_modules" or e.parent.name == "site-packages"),
    ]


def _parts_around(folder: Path) -> list[Path]:
    prefix, home = folder.parent, Path.home()
    if folder.name not in _PROGRAM_FOLDERS or prefix in (Path("/"), home):
        return []
    # ~/.local/share is the user's data.
    names = ["lib"] if prefix == home / ".local" else [e for e in _PARTS if e != folder.name]
    for mark, more in _MORE_PARTS.items():
        names += more if os.path.lexists(prefix / mark) else ()
    found = [path for name in names for path in prefix.glob(name)]
    # A virtual environment's interpreter lies in another installation.
    python = folder / "python"
    if prefix / "pyvenv.cfg" in found and python.resolve().parent != folder.resolve():
        found += [folder, *_hops(python), *_installation(python.resolve())]
    return found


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
