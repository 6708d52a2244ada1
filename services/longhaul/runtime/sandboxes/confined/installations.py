"""Finds what programs need to run: their packages, libraries and interpreters. It blocks.

The folder around a `bin` may hold a tool's sign-in too, as ~/.cargo and ~/.docker do. So only its
parts that hold code are shown. And a folder on the PATH may be one that agents write to, as a
project's virtual environment is, so a link counts only if it leads to what can only be a program.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

SYSTEM = [
    Path("/", each)
    for each in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
]
# It runs longhaul's own helpers in a sandbox.
PYTHON = Path(sys.executable).resolve()

# What the worker itself runs from.
WORKERS_CODE = (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[3])

# Not all of /etc: it holds keys, and under root no file's mode would keep them from the agent.
_ETC = (
    *("alternatives", "ld.so.*", "localtime", "timezone", "locale.*", "os-release", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf"),
    *("services", "protocols", "ca-certificates*", "crypto-policies", "ssl/certs", "ssl/cert.pem"),
    *("ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "fonts", "terminfo"),
    *("java*", "python3*", "perl", "debian_version", "shells", "profile", "bash.bashrc"),
    # An administrator's rules for the agents.
    *("claude-code", "codex", "opencode"),
)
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

# The last search: what its paths looked like, and what it found.
_searched: tuple[object, Mapping[Path, Path]] = None, {}


def common() -> Mapping[Path, Path]:
    """What every session needs, with its real path: the system, and all that the PATH offers.

    The search takes tens of milliseconds, so it is repeated only when one of its paths has changed.
    """
    global _searched
    folders = [each for each in map(Path, dict.fromkeys(os.get_exec_path())) if each.is_absolute()]
    rustup = [Path(each) for each in variables().values()]
    starts = [*folders, *(each.parent for each in folders), *rustup, Path("/etc"), Path.home()]
    stamps, found = _searched
    if (before := _stamps(starts), _stamps(found)) != stamps:
        offered = [path for each in filter(os.path.isdir, folders) for path in _offered(each)]
        settings = [path for each in _ETC for path in Path("/etc").glob(each)]
        found = resolved([*SYSTEM, *offered, *_installation(PYTHON), *rustup, *settings])
        _searched = (before, _stamps(found)), found
    return found


def resolved(paths: Iterable[Path]) -> dict[Path, Path]:
    """Those that exist."""
    return {each: each.resolve() for each in filter(os.path.exists, dict.fromkeys(paths))}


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


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    stamps = {}
    for each in paths:
        with contextlib.suppress(OSError):
            stamps[each] = (status := each.stat()).st_ino, status.st_ctime_ns
    return stamps


def _offered(folder: Path) -> list[Path]:
    """With the installations that its links lead into, as those of pipx and uv do."""
    if (real := folder.resolve()).name != folder.name:
        return []
    found = [folder, *_parts_around(folder)]
    if not any(map(real.is_relative_to, SYSTEM)) or real.is_relative_to("/usr/local"):
        with contextlib.suppress(OSError, RuntimeError):
            with os.scandir(folder) as entries:
                links = [Path(each.path) for each in entries if each.is_symlink()]
            # Most lead to a neighbour.
            for link in (each for each in links if each.resolve().parent != real):
                if _is_installed(link) or (real.parent == _local() and _is_program(link)):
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
    prefix = folder.parent.resolve()
    if folder.name not in _PROGRAM_FOLDERS or prefix in (Path("/"), Path.home().resolve()):
        return []
    # ~/.local/share is the user's data.
    names = ["lib"] if prefix == _local() else [e for e in _PARTS if e != folder.name]
    for mark, more in _MORE_PARTS.items():
        names += more if os.path.lexists(prefix / mark) and prefix != _local() else ()
    found = [path for name in names for path in folder.parent.glob(name)]
    found = [each for each in found if each.resolve().parent.is_relative_to(prefix)]
    # A virtual environment's interpreter lies in another installation.
    python = folder / "python"
    is_apart = python.resolve().parent != folder.resolve()
    if (prefix / "pyvenv.cfg").exists() and is_apart and _is_installed(python):
        found += [*_hops(python), *_installation(python.resolve())]
        found += [folder] * (folder.resolve().parent == prefix)
    return found


def _is_installed(link: Path) -> bool:
    real = link.resolve()
    return _is_program(real) and (
        real.parent.name in _PROGRAM_FOLDERS or "node_modules" in real.parts
    )


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)


def _local() -> Path:
    return Path.home().resolve() / ".local"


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
