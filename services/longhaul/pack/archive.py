"""Writes a pack: a zip application whose bytes depend on nothing but its files' names and bytes."""

import hashlib
import io
import json
import stat
import tempfile
import zipfile
from pathlib import Path

from longhaul.pack import launcher

Entries = dict[str, Path | bytes]

HEADER = b"#!/usr/bin/env python3\n# Made by `longhaul pack`. The rest is a zip archive.\n"

_CHUNK_BYTES = 1 << 20


def write(output: Path, name: str, agent: Entries, libraries: Entries) -> None:
    """It replaces `output` whole, or not at all."""
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".pack-") as folder:
        temporary = Path(folder, "pack")
        temporary.touch(0o777)
        with temporary.open("wb") as file:
            file.write(HEADER)
            with zipfile.ZipFile(file, "w") as archive:
                manifest = {
                    "format": launcher.FORMAT,
                    "name": name,
                    "python": launcher.interpreter(),
                    "agent": _add(archive, launcher.AGENT, agent),
                    "libraries": _add(archive, launcher.LIBRARIES, libraries),
                }
                start: Entries = {
                    launcher.MANIFEST: json.dumps(manifest, indent=2).encode(),
                    "__main__.py": Path(launcher.__file__),
                }
                _add(archive, "", start)
        temporary.replace(output)


def _add(archive: zipfile.ZipFile, prefix: str, entries: Entries) -> str:
    """Gives a digest of them all."""
    listing = []
    for name, source in sorted(entries.items()):
        runs = isinstance(source, Path) and source.stat().st_mode & stat.S_IXUSR
        member, digest = zipfile.ZipInfo(prefix + name), hashlib.sha256()
        member.external_attr = (stat.S_IFREG | (0o755 if runs else 0o644)) << 16
        member.compress_type = zipfile.ZIP_DEFLATED
        with (
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as original,
            archive.open(member, "w") as copy,
        ):
            while chunk := original.read(_CHUNK_BYTES):
                digest.update(chunk)
                copy.write(chunk)
        listing.append([name, bool(runs), digest.hexdigest()])
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
