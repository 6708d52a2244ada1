"""`longhaul trace`, and its flags."""

import typer

traces = typer.Typer(rich_markup_mode=None)
