"""The commands that erase, move and back up sessions, and their flags."""

import typer

keeping = typer.Typer(rich_markup_mode=None)
