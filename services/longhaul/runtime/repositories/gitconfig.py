"""The git settings in a session's home: who commits, and where tokens come from.

`.gitconfig` only includes our file, so what a setup or the agent adds to it stays. No checkpoint
keeps our file.
"""

import contextlib
import os
import re
import shlex
from pathlib import Path

from longhaul.runtime.system import nofollow
from longhaul.runtime.workspace.exclusions import INHERITED
from longhaul.settings import FILE
from longhaul_contracts.commands import User

SOCKET = ".git-tokens"

_NAME, _EMAIL = "longhaul", "longhaul@localhost"
_SETTINGS = ".gitconfig-longhaul"
_DELIMITERS = re.compile(r"[\x00-\x1f\x7f<>]")
# Git trims these from the ends of a name, and refuses one that has nothing else.
_TRIMMED = " .,:;\"\\'"

Settings = list[tuple[str, str]]


def identity(user: User | None) -> Settings:
    name, email = _NAME, _EMAIL
    if user:
        name = _usable(user.name) or _usable(user.id) or name
        email = _usable(user.git_email) or _usable(user.email) or email
    return [
        ("author.name", name),
        ("author.email", email),
        ("committer.name", _NAME),
        ("committer.email", _EMAIL),
        ("user.name", _NAME),
        ("user.email", _EMAIL),
    ]


def helper(home: Path) -> Settings:
    return [
        # The empty one drops any before it, since git would give them our tokens to store.
        ("credential.helper", ""),
        ("credential.helper", f"cache --socket {shlex.quote(str(home / SOCKET))}"),
        ("credential.useHttpPath", "true"),
    ]


def ignoring_settings(home: Path, folders: list[str]) -> Settings:
    """Git refuses to add what a sandbox shows in the place of a hidden longhaul.toml. It blocks."""
    if not any(Path(each, FILE).exists() for each in folders):
        return []
    nofollow.replace(home, ignored := home / INHERITED / "gitignore", f"/{FILE}\n".encode())
    return [("core.excludesFile", str(ignored))]


def as_options(settings: Settings) -> list[str]:
    return [part for key, value in settings for part in ("-c", f"{key}={value}")]


def write(home: Path, settings: Settings) -> None:
    """It blocks."""
    nofollow.replace(home, home / _SETTINGS, os.fsencode(_text(settings)))
    with contextlib.suppress(FileExistsError), (home / ".gitconfig").open("x") as file:
        file.write(_text([("include.path", _SETTINGS)]))


def _usable(text: str | None) -> str | None:
    text = _DELIMITERS.sub(" ", text or "").strip()
    return text if text.strip(_TRIMMED) else None


def _text(settings: Settings) -> str:
    lines = []
    for key, value in settings:
        section, name = key.split(".")
        escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'[{section}]\n\t{name} = "{escaped}"\n')
    return "".join(lines)
