"""`longhaul init`: writes a small agent folder to start from."""

import shlex
from importlib.resources import files
from pathlib import Path

from longhaul.agent_files import json_schemas
from longhaul.agent_files.folder import DEFINITION, INSTRUCTIONS, TESTS
from longhaul.cli.exits import Failure
from longhaul.cli.terminal import plain
from longhaul.documents import find
from longhaul.settings import Settings


async def main(settings: Settings, folder: Path) -> int:
    _write(folder)
    named = shlex.quote(str(folder) if folder.is_absolute() or not folder.parts else f"./{folder}")
    print(
        plain(
            f"Wrote {DEFINITION}, {INSTRUCTIONS} and {TESTS}. Try:\n\n"
            f"  longhaul test {named} --scripted-model\n"
            f'  longhaul run --agent {named} "What is in this folder?"'
        )
    )
    return 0


def _write(folder: Path) -> None:
    template = files("longhaul.agent_files") / "template"
    names = (DEFINITION, INSTRUCTIONS, TESTS)
    texts = {folder / name: (template / name).read_text("utf-8") for name in names}
    for taken in filter(None, (find(folder, name, lambda _: False) for name in names)):
        raise Failure(f"{taken} exists, so nothing was written. Name another folder.")
    schemas = {folder / ".schemas" / name: text for name, text in json_schemas.schemas().items()}
    (folder / ".schemas").mkdir(parents=True, exist_ok=True)
    for path, text in (texts | {k: v for k, v in schemas.items() if not k.exists()}).items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
