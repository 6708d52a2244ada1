"""The commands under `longhaul agent`, and their flags."""

import typer

agent = typer.Typer(help="Manage an agent's program.", no_args_is_help=True, rich_markup_mode=None)
