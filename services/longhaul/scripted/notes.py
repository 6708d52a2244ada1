"""How a model is told of a move, and how the scripted model finds its place after one."""

import re
from collections.abc import Iterable

from longhaul.scripted import places

_LEAD = "A note from the service that runs this session, not from the user:\n"
_GO_ON = "Go on with the user's request from where it stands."
_BOOKMARK = re.compile(re.escape(_GO_ON) + r"(?: \(Logged: (.*); waiting: (.*)\))?\s*")


def show(note: str) -> str:
    # No logged text may end a reminder that carries the note. In JSON the two spellings are one.
    return _LEAD + note.replace("</system-reminder", "<\\/system-reminder")


def is_note(text: str) -> bool:
    return text.startswith(_LEAD)


def bookmark(started: Iterable[str], waiting: Iterable[str]) -> str:
    """Only a script's ids name places, so a real model gets the first sentence alone."""
    logged, waits = (
        " ".join(places.name(*place) for place in places.last(ids).items())
        for ids in (started, waiting)
    )
    return f"{_GO_ON} (Logged: {logged}; waiting: {waits})" if logged or waits else _GO_ON


def read_bookmark(text: str) -> tuple[list[str], list[str]] | None:
    found = _BOOKMARK.fullmatch(text)
    return ((found[1] or "").split(), (found[2] or "").split()) if found else None
