"""The commands that look after an installation, and their flags."""

import typer

operator = typer.Typer(rich_markup_mode=None)
