"""What the declarations of commands share. A command's code is loaded only when it runs."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="The local stack's data folder. [default: ~/.local/share/longhaul]"),
]
SessionId = Annotated[str, Argument(metavar="ID")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
ScriptedModel = Annotated[
    bool, Option("--scripted-model", help="Point agents at the scripted model, which needs no key.")
]
Trust = Annotated[
    bool,
    Option(
        "--trust", help="Let a repository's hooks, .mcp.json, slash commands and env take effect."
    ),
]


def group(about: str) -> typer.Typer:
    """For the commands under one word, such as `longhaul token`."""
    return typer.Typer(help=about, no_args_is_help=True, rich_markup_mode=None)


def execute(module: str, data: Path | None = None, **arguments: Any) -> NoReturn:
    """Runs `main` of a module such as `turns.run`."""
    from longhaul.cli import exits

    raise typer.Exit(exits.execute(import_module(f"longhaul.cli.{module}").main, data, arguments))
