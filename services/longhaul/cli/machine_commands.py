"""The commands for an installation on one machine, and their flags."""

import typer

machine = typer.Typer(rich_markup_mode=None)
