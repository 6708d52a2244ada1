"""Finds a pattern that is well formed but cannot mean what was typed, and spells what was meant.

Such a pattern matches nothing that its writer had in mind, so a `deny` of it denies nothing. It is
refused where it is newly written. Matching never looks here: a stored pattern keeps its meaning.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from longhaul_contracts.events import ToolKind

# People write these as if each were a tool.
PROGRAMS = frozenset(
    ("chmod", "curl", "dd", "docker", "git", "kill", "mv", "npm", "rm", "ssh", "sudo", "wget")
)
_COMMON = PROGRAMS | {"cargo", "cat", "grep", "ls", "make", "npx", "pytest", "python", "yarn"}

_QUOTE = "[\"'`\u2018\u2019\u201c\u201d]"
_CHOICES = re.compile(r"\{([^{} ,]*(?:, ?[^{} ,]+)+)\}|\(([^() |]+(?:\|[^() |]+)+)\)")
_A_LIST = "is a list, and a pattern holds one glob"
_SPELLINGS = 8


class Slip(NamedTuple):
    why: str
    # The globs that were meant, if that can be told.
    meant: tuple[str, ...] = ()


def unquoted(text: str) -> str:
    return re.sub(_QUOTE, "", text)


def is_quoted(text: str) -> bool:
    return bool(re.fullmatch(f"{_QUOTE}.*{_QUOTE}", text))


def check(name: str, kind: ToolKind, text: str) -> None:
    """Raises ValueError if the glob `text` of `name(text)` is a slip."""
    find = _FINDERS.get(kind, _in_path)
    if not (slip := next(find(text), None)):
        return
    meant = list(slip.meant)
    for _ in range(_SPELLINGS):  # One slip may hide another, as in `"a*", "b*"`.
        further = ((each, next(find(each), Slip(""))) for each in meant[:_SPELLINGS])
        meant = [glob for each, found in further for glob in found.meant or (each,)]
    advice = f"; did you mean {' and '.join(f'{name}({each})' for each in meant)}?"
    literal = _LITERALLY.get(kind, "To match that character itself, write ? in its place.")
    raise ValueError(f"{slip.why}{advice if meant else '.'} {literal}".rstrip())


def _pieces(text: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, (each.strip() for each in re.split(separator, text))))


def _in_any(text: str, probe: str) -> Iterator[Slip]:
    if probe.startswith("!"):
        yield Slip("begins with !, which negates nothing; put the exception in deny or approve")
    if _CHOICES.search(probe) and (found := _CHOICES.search(text)):
        before, after = text[: found.start()], text[found.end() :]
        choices = re.split(", ?", found[1]) if found[1] else found[2].split("|")
        why = "has choices in braces or brackets, which are not expanded"
        yield Slip(why, tuple(before + each + after for each in choices))


def _in_command(text: str) -> Iterator[Slip]:
    probe = re.sub(r"[^*]\*\*+", "_", text)
    program = probe.partition(" ")[0]
    if re.search(rf"(?:^| )(?:-[\w-]*=?|\w+=)?{_QUOTE}", probe):
        yield Slip("has quotes, and a command is matched without its own", (unquoted(text),))
    yield from _in_any(text, probe)
    if re.search(r"\\[ *;]", probe):
        why = "has a backslash, and a command is matched without its own"
        yield Slip(why, (re.sub(r"\\([ *;])", r"\1", text),))
    after_commas = {each.rstrip("*") for each in re.findall(", ?([^ ,]+)", probe)}
    if (
        "," in program
        or re.search(r"\* ?, ?(?:[A-Za-z./]|$)|\*, \*", probe)
        or after_commas & {program.rstrip("*"), *_COMMON}
    ):
        yield Slip(_A_LIST, _pieces(text, ","))
    if re.search(r" [0-9&]?[<>]|\*>", probe):
        yield Slip(
            "has a redirect, which is judged by itself as an edit or a read, so give it a rule of "
            "its own, such as edit(/etc/**)"
        )
    if re.search("[|;&]", program) or re.search(r"\*(?:[|;]|&&)|(?:[|;]|&&)\*| [|&]| &$", probe):
        why = "joins commands, and each is judged by itself, so needs a rule of its own"
        yield Slip(why, tuple(each for each in _pieces(text, "[|;&]") if each != "*"))
    if re.search(r"\$[A-Z{(]", probe):
        why = "has an expansion, which only a * matches"
        meant = re.sub(r"\$(?:\w+|\{[^}]*\}|\([^)]*\))\*?", "*", text)
        yield Slip(why, (meant,) if meant != text else ())
    if probe.startswith(("^", ".*")) or probe.endswith((".*$", ".+")) or r"\s" in program:
        meant = re.sub(r"\.[*+]", "*", re.sub(r"\\s[*+]?", " ", text.strip("^$")))
        yield Slip("is a regular expression, and the only wildcard is *", (meant,))
    if re.search(r"\?|.\[.+\]", program) or probe.endswith((" ...", " …")):
        meant = re.sub(r"\?|\[[^] ]+\]|(?<= )(?:\.\.\.|…)$", "*", text)
        yield Slip("has a wildcard that is none: the only one in a command is *", (meant,))


def _in_path(text: str) -> Iterator[Slip]:
    if re.match(_QUOTE, text):
        yield Slip("has quotes, which would be part of the path", (unquoted(text),))
    yield from _in_any(text, text)
    if re.search(r", |\||\*[,;]|[,;]\*|\.\w+,.*\.\w+$", text):
        yield Slip(_A_LIST, _pieces(text, "[,|;]"))
    words = text.split()
    if len(words) > 1 and all("*" in each and re.search("[/.]", each) for each in words):
        yield Slip(_A_LIST, tuple(words))
    if text.startswith("^") or "\\." in text:
        yield Slip("is a regular expression; write a glob, such as src/**/*.py")
    if "\\" in text:
        why = "has a backslash, which neither escapes nor parts names"
        yield Slip(why, (text.replace("\\ ", " ").replace("\\", "/"),))
    # `app/[id]` is a real folder's name, so only what looks like a class is taken for one.
    classes = r"\[(?:[!^][^]]+|(?:\w-\w)+\w?)\]|(?<=\.)\[\w+\]\w*$"
    if found := re.search(classes, text):
        meant = text[: found.start()] + "?" + text[text.index("]", found.start()) + 1 :]
        yield Slip("has a class of characters, and the wildcards are *, ** and ?", (meant,))
    if re.search(r"[^/*]\*\*|\*\*[^/*]", text):
        meant = re.sub(r"\*\*+(?=[^/*])", "**/*", re.sub(r"(?<=[^/*])\*\*+", "*/**", text))
        yield Slip("has ** within a name, where it does not go into folders", (meant,))
    if text.endswith(":*") or text.startswith("file://"):
        meant = re.sub(r"/?:\*$", "/**", text.removeprefix("file://"))
        yield Slip("needs a path alone", (meant,))


def _in_names(text: str) -> Iterator[Slip]:
    if unquoted(text) != text:
        yield Slip("has quotes, which no name has", (unquoted(text),))
    yield from _in_any(text, text)
    if re.search(r"[,|;]|\* ", text):
        yield Slip(_A_LIST, _pieces(text, "[,|; ]"))


def _in_host(text: str) -> Iterator[Slip]:
    yield from _in_names(text)
    # Neither an address with a prefix length nor a bare IPv6 address is a host with more around it.
    around = r"(?:domain:|[\w*]+://)?([\w.*-]*[A-Za-z*][\w.*-]*)(?::[0-9*]+)?(?:/.*)?"
    if (found := re.fullmatch(around, text)) and found[1] != text:
        yield Slip("needs a host alone, with no scheme, port or path", (found[1],))
    if text.startswith(".") or ".." in text:
        meant = re.sub(r"\.\.+", ".", re.sub(r"^\.\*?\.?", "*.", text))
        yield Slip("has a dot with no name before it", (meant,))


def _in_tool(text: str) -> Iterator[Slip]:
    yield from _in_names(text)
    if text.startswith("mcp__") or ("." not in text and re.search(r"[:/]|\w__", text)):
        server, *tool = re.split("__|[:/]", text.removeprefix("mcp__"), maxsplit=1)
        yield Slip("needs server.tool", (f"{server}.{''.join(tool) or '*'}",))


_FINDERS: dict[ToolKind, Callable[[str], Iterator[Slip]]] = {
    "shell": _in_command,
    "fetch": _in_host,
    "mcp": _in_tool,
}
_LITERALLY: dict[ToolKind, str] = {
    "shell": "To match that character itself, write ** after it.",
    "fetch": "",
    "mcp": "",
}
