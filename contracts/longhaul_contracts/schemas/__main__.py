"""`python -m longhaul_contracts.schemas FOLDER` writes everything that is generated."""

import argparse
import json
from pathlib import Path
from typing import Any

from longhaul_contracts.schemas import asyncapi, definitions, tables

_COLUMNS = 120


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m longhaul_contracts.schemas")
    parser.add_argument("folder", type=Path, help="where the schemas go")
    parser.add_argument(
        "--page",
        type=Path,
        default=Path("docs/reference/messages.md"),
        help="the reference whose tables are renewed, if it exists (default: %(default)s)",
    )
    arguments = parser.parse_args()
    schema = definitions.document()
    texts = {
        arguments.folder / definitions.FILE: _laid_out(schema) + "\n",
        arguments.folder / asyncapi.FILE: _laid_out(asyncapi.document()) + "\n",
    }
    if arguments.page.exists():
        texts[arguments.page] = tables.renewed(arguments.page.read_text("utf-8"), schema["$defs"])
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, "utf-8")
        print("Wrote", path)


def _laid_out(value: Any, indent: str = "", label: str = "") -> str:
    """JSON in which whatever fits on a line stays on one, so that a field reads as one line."""
    line = indent + label + json.dumps(value)
    if len(line) < _COLUMNS or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        (opening, closing), items = "{}", [(f"{json.dumps(k)}: ", v) for k, v in value.items()]
    else:
        (opening, closing), items = "[]", [("", each) for each in value]
    lines = ",\n".join(_laid_out(item, indent + "  ", name) for name, item in items)
    return f"{indent}{label}{opening}\n{lines}\n{indent}{closing}"


if __name__ == "__main__":
    main()
