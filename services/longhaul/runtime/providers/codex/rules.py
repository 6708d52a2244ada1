"""Reads the commands that a `.rules` file forbids or asks about, as a policy's patterns.

The file is Starlark, whose syntax is Python's. It is parsed and never run, so a rule counts only
if it is written out in literals.
"""

import ast
import itertools
import math
from typing import Any, Literal

from longhaul.core.policy import patterns
from longhaul.extensions.agents import RepositoryRule
from longhaul_contracts import limits

_ACTIONS: dict[str, Literal["ask", "deny"]] = {"forbidden": "deny", "prompt": "ask"}


def parse(path: str, text: str) -> tuple[list[RepositoryRule], list[str]]:
    """The rules, and the lines that are left out. Raises ValueError for a file that is no code."""
    try:
        statements = ast.parse(text).body
    except (MemoryError, RecursionError, SyntaxError) as error:
        raise ValueError(f"it is not valid Starlark: {error}") from None
    rules: list[RepositoryRule] = []
    left_out = []
    for statement in statements:
        try:
            rules += _rules(path, statement, limits.POLICY_RULES - len(rules))
        except (KeyError, TypeError, ValueError):
            left_out.append(f"line {statement.lineno}")
    return rules, left_out


def _rules(path: str, statement: ast.stmt, room: int) -> list[RepositoryRule]:
    match statement:
        case ast.Expr(ast.Call(ast.Name("prefix_rule"), args, keywords)):
            nodes = dict(zip(("pattern", "decision"), args, strict=False))
            nodes |= {each.arg or "": each.value for each in keywords}
            given: dict[str, Any] = {name: ast.literal_eval(each) for name, each in nodes.items()}
        case _:
            raise ValueError
    action = _ACTIONS[given["decision"]]
    choices = [[each] if isinstance(each, str) else each for each in given["pattern"]]
    if not choices or math.prod(map(len, choices)) > room:
        raise ValueError
    why = f" {given['justification']}" if given.get("justification") else ""
    source = f"{path}:{statement.lineno}{why}"
    globs = [f"shell({' '.join(words)} *)" for words in itertools.product(*choices)]
    return [RepositoryRule(action, glob, source) for glob in globs if patterns.parse(glob)]
