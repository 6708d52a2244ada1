"""Matches gitignore patterns, one folder at a time.

Asking git would mean running it over a workspace that an agent controls, once for each repository.
Here a rule is the path segments that it has yet to match, and entering a folder uses one up.
"""

import contextlib
import functools
import re
from collections.abc import Iterable
from operator import methodcaller
from typing import NamedTuple

_ANY_DEPTH = "**"
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^]\\])*+\]|.", re.S)
_MEMBER = re.compile(r"\[:(\w+):\]|(\\.|.)(?:-(\\.|.))?", re.S)
_WILD = re.compile(r"[*?[\\]")
_NEVER = "(?!)"
_LINE_CHARS = 1024
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class _Rule(NamedTuple):
    any_depth: bool
    head: str
    rest: tuple[str, ...]
    negated: bool
    folders_only: bool


class IgnoreRules:
    """The rules in force in one folder. The last that matches decides."""

    def __init__(self, rules: Iterable[_Rule] = ()) -> None:
        self._rules = tuple(dict.fromkeys(reversed(list(rules))))[::-1]
        self._final = [each for each in reversed(self._rules) if not each.rest]
        self._unfinished = [each for each in self._rules if each.rest]
        self._inherited = all(each.any_depth for each in self._rules)
        heads = {each.head for each in self._final}
        self._names = {each for each in heads if not _WILD.search(each)}
        endings = {each for each in heads if each[0] == "*" and not _WILD.search(each, 1)}
        self._endings = tuple(each[1:] for each in endings)
        others = sorted(heads - self._names - endings)
        self._others = re.compile("|".join(_glob(each).pattern for each in others) or _NEVER, re.S)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def plus(self, lines: Iterable[str]) -> "IgnoreRules":
        return IgnoreRules([*self._rules, *filter(None, map(_parse, lines))])

    def inside(self, name: str) -> "IgnoreRules":
        entered = {each for each in self._unfinished if _glob(each.head).match(name)}
        if self._inherited and not entered:
            return self
        rules = []
        for rule in self._rules:
            if rule.any_depth:
                rules.append(rule)
            if rule in entered:
                rules.append(_rule(rule.rest, rule.negated, rule.folders_only))
        return IgnoreRules(rules)

    def named(self, names: list[str]) -> set[str]:
        """Those that `verdict` gives True for as files, sifted in bulk."""
        suspects = {*self._names.intersection(names), *filter(self._others.match, names)}
        suspects.update(filter(methodcaller("endswith", self._endings), names))
        return {each for each in suspects if self.verdict(each, False)}

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """True if a pattern names it, False if a negated one does, and None if none does."""
        if name in self._names or name.endswith(self._endings) or self._others.match(name):
            for rule in self._final:
                if (is_folder or not rule.folders_only) and _glob(rule.head).match(name):
                    return not rule.negated
        return None


def _parse(line: str) -> _Rule | None:
    if line.startswith("#") or len(line) > _LINE_CHARS:
        return None
    line = line.removesuffix("\r")
    text = line.rstrip(" ")
    if text != line and (len(text) - len(text.rstrip("\\"))) % 2:
        text += " "
    negated, folders_only = text.startswith("!"), text.endswith("/")
    text = text.removeprefix("!").removesuffix("/")
    segments = [] if "/" in text else [_ANY_DEPTH]
    for each in text.removeprefix("/").split("/"):
        if len(each) < 2 or each.strip("*"):
            segments.append(each)
        elif segments[-1:] != [_ANY_DEPTH]:
            segments.append(_ANY_DEPTH)
    if segments[-1] == _ANY_DEPTH:
        segments.append("*")
    return _rule(tuple(segments), negated, folders_only) if all(segments) else None


def _rule(segments: tuple[str, ...], negated: bool, folders_only: bool) -> _Rule:
    any_depth = segments[0] == _ANY_DEPTH
    return _Rule(any_depth, segments[any_depth], segments[any_depth + 1 :], negated, folders_only)


@functools.lru_cache(4096)
def _glob(segment: str) -> re.Pattern[str]:
    runs = [""]
    for token in _TOKEN.findall(segment):
        if token == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "."
        elif token in ("[", "\\"):
            runs[-1] += _NEVER
        else:
            runs[-1] += _bracket(token[1:-1]) if token[0] == "[" else re.escape(token[-1])
    # Atomic groups keep `*a*a*a*a*b` from backtracking for ever with the interpreter's lock held.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + middle + (f".*{runs[-1]}" if runs[1:] else "") + r"\Z", re.S)


def _bracket(text: str) -> str:
    negated, members = text.startswith(("!", "^")), ""
    with contextlib.suppress(KeyError):
        for name, low, high in _MEMBER.findall(text[negated:]):
            if name:
                members += _CLASSES[name]
            else:
                members += f"{re.escape(low[-1])}-{re.escape(max(low[-1], high[-1:]))}"
        if members:
            return f"[{'^' * negated}{members}]"
    return _NEVER
