"""The commands under `longhaul policy`, and their flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.declaring import Data, Json, execute

policy = typer.Typer(help="Try a policy out.", no_args_is_help=True, rich_markup_mode=None)

Rules = Annotated[list[str] | None, Option(metavar="PATTERN", help="One more rule. Repeatable.")]


@policy.command()
def check(
    subject: Annotated[
        str | None, Argument(metavar="[SUBJECT]", help="A shell command, path, URL or server.tool.")
    ] = None,
    tool: Annotated[
        str | None, Option(metavar="NAME", help="A tool's name or kind. [default: shell]")
    ] = None,
    given: Annotated[
        str | None, Option("--input", metavar="JSON", help="The tool's whole input.")
    ] = None,
    session: Annotated[
        str | None, Option(metavar="ID", help="Show what would change in this session's calls.")
    ] = None,
    agent: Annotated[
        Path | None, Option(metavar="FOLDER", help="Take the policy of this agent folder.")
    ] = None,
    file: Annotated[
        Path | None, Option("--policy", metavar="FILE", help="Take this YAML or JSON policy.")
    ] = None,
    allow: Rules = None,
    approve: Rules = None,
    deny: Rules = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Explain how a call would be decided, under the operator's policy too. Nothing is run.

    Exits 0 if it is allowed, 3 if it asks and 4 if it is denied. With --session, exits 0 if no
    decision would change and 3 if one would.
    """
    about = {"subject": subject, "name": tool, "given": given, "session_id": session}
    rules = {"allow": allow or [], "approve": approve or [], "deny": deny or []}
    execute("policy_check", data, agent=agent, file=file, rules=rules, as_json=as_json, **about)
