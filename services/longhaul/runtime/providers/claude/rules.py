"""Translates Claude Code's permission rules, such as `Bash(git push:*)`, into policy patterns."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from longhaul.core.policy import patterns
from longhaul.extensions.agents import RepositoryRule

_RULE = re.compile(r"([^()]+)\((.*)\)", re.DOTALL)
_FILE_TOOLS = ("Read", "Edit", "Write", "NotebookEdit", "Glob", "Grep")
_FORMER_NAMES = {"Task": "Agent"}


def translated(
    action: Literal["ask", "deny"], rules: Sequence[str], file: str
) -> Iterator[RepositoryRule]:
    """Where no pattern is like it, an `ask` covers its whole tool and a `deny` is Claude Code's."""
    # Patterns have no exceptions, as `Read(!example.env)` is.
    excepted = {tool for tool, given in map(_parts, rules) if given.startswith("!")}
    for rule in rules:
        tool, given = _parts(rule)
        if given.startswith("!") or (action == "deny" and tool in excepted):
            continue
        found = _patterns(tool, given)
        if not (found and all(map(_is_pattern, found))):
            found = [tool] if action == "ask" else []
        for pattern in found:
            yield RepositoryRule(action, pattern, f"{file}: {rule}")


def anchored(rule: str, folder: Path) -> str:
    """The same rule, for a process that starts in any folder and reads it from any file."""
    tool, given = _parts(rule)
    if tool not in _FILE_TOOLS or not given or given.startswith(("//", "~", "!")):
        return rule
    return f"{tool}(/{folder}/{_relative(given)})"


def _parts(rule: str) -> tuple[str, str]:
    found = _RULE.fullmatch(rule.strip())
    tool, given = (found[1].strip(), found[2].strip()) if found else (rule.strip(), "")
    return _FORMER_NAMES.get(tool, tool), "" if given == "*" else given


def _patterns(tool: str, given: str) -> list[str]:
    if tool.startswith("mcp__"):
        server, _, name = tool.removeprefix("mcp__").partition("__")
        return [f"mcp({server}.{name or '*'})"]
    if not given:
        return [tool]
    if tool == "Bash":
        return [f"shell({re.sub(r':[*]$', ' *', given)})"]
    if tool == "WebFetch" and given.startswith("domain:"):
        return [f"fetch({given.removeprefix('domain:')})"]
    if tool in _FILE_TOOLS and not re.search(r"[\[\\]", given):
        path = given.removeprefix("/") if given.startswith(("//", "~")) else _relative(given)
        return [f"{tool}({path.rstrip('/')}/**)"]
    return []


def _relative(given: str) -> str:
    """As in .gitignore, a name with no slash is found at any depth."""
    path = given.removeprefix("./")
    return path.removeprefix("/") if "/" in path.rstrip("/") else f"**/{path}"


def _is_pattern(pattern: str) -> bool:
    try:
        patterns.parse(pattern)
    except ValueError:
        return False
    return True
