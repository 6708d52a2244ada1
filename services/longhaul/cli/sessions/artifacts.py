"""`longhaul artifacts`: the files that a session's agent has published."""

import asyncio
import contextlib
import itertools
import sys
from pathlib import Path

from longhaul.cli import exits, installations
from longhaul.cli.terminal import one_line, print_json
from longhaul.client import Refusal, Session
from longhaul.settings import Settings
from longhaul.transport.files import disk_name
from longhaul_contracts import limits
from longhaul_contracts.errors import Code
from longhaul_contracts.events import ArtifactPublished

_LINE_CHARS = 8 * limits.KIB


async def main(settings: Settings, session_id: str, folder: Path | None, as_json: bool) -> int:
    status = 0
    async with installations.connect(settings) as client:
        session = await client.attach(session_id)
        artifacts = await session.artifacts()
        for artifact in artifacts:
            saved = None
            try:
                saved = await _save(session, artifact, folder) if folder else None
            except Refusal as refusal:
                if refusal.code == Code.UNAVAILABLE:
                    raise
                why = f"longhaul: {artifact.filename} was not saved. {refusal}"
                print(one_line(why, _LINE_CHARS), file=sys.stderr)
                status = exits.FAILED
            _show(artifact, saved, as_json)
    if not (artifacts or as_json):
        print("No artifacts.")
    return status


async def _save(session: Session, artifact: ArtifactPublished, folder: Path) -> Path:
    path = await asyncio.to_thread(_create_unique, folder, Path(disk_name(artifact.filename)))
    try:
        await session.download(artifact, path)
    except BaseException:
        path.unlink()
        raise
    return path


def _create_unique(folder: Path, name: Path) -> Path:
    """Creates an empty file under this name, or under the first numbered one that is free."""
    folder.mkdir(parents=True, exist_ok=True)
    path, numbers = folder / name, itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
        path = folder / f"{name.stem}-{next(numbers)}{name.suffix}"


def _show(artifact: ArtifactPublished, saved: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(artifact.model_dump(exclude_none=True) | ({"path": str(saved)} if saved else {}))
        return
    facts = [artifact.filename, artifact.media_type, f"{artifact.byte_size:,} bytes"]
    if artifact.artifact_id:
        facts.append(f"kept by the product as {artifact.artifact_id}")
    if saved:
        facts.append(f"saved as {saved}")
    print(one_line(" · ".join(facts), _LINE_CHARS))
