"""Declares `longhaul scripted-model` and its flags."""

from typing import Annotated

import typer
from typer import Option

from longhaul.cli.declaring import execute

model = typer.Typer(rich_markup_mode=None)


@model.command("scripted-model")
def scripted_model(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any.")] = 8090,
) -> None:
    """Serve the scripted model alone, and print the variables that point agents at it."""
    execute("model", host=host, port=port)
