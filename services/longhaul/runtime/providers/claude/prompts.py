"""Decides whether Claude Code may act on a prompt's text, before the model gets it."""

import re
from collections.abc import Collection, Sequence

# `@path` would read a file that no policy has seen, and `/clear` would run.
_ACTS = re.compile(r"(?<![A-Za-z0-9])@|\A\s*/")
_COMMAND = re.compile(r"/(\S+)")


def command_in(text: str, commands: Collection[str]) -> str | None:
    """The repository's slash command that the text begins with."""
    found = _COMMAND.match(text)
    return found[1] if found and found[1] in commands else None


def is_verbatim(texts: Sequence[str], trusted_commands: Collection[str]) -> bool:
    """Only where it must be, since such a message also goes without the list of skills."""
    return not command_in(texts[-1], trusted_commands) and any(map(_ACTS.search, texts))
