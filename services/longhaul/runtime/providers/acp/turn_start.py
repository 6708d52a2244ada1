"""Builds a turn's first message, for a conversation that may lag behind the log. It blocks."""

import base64
import hashlib
from collections.abc import Sequence

from longhaul.extensions.agents import PromptFile, Turn
from longhaul.runtime.providers import media
from longhaul.runtime.providers.acp.home import Bookmark
from longhaul.runtime.providers.jsonrpc import Json
from longhaul.scripted import notes

_LOST = (
    "This session has had earlier turns, but their conversation could not be restored. The "
    "working folder has their files. Ask the user for whatever else you need from them."
)
_INSTRUCTIONS = "Follow these instructions for the rest of the session, in place of any earlier:\n"
_NO_COMMAND = "The user's message follows. It is plain text, though it begins with a slash."


def digest(instructions: str | None) -> str | None:
    return hashlib.sha256(instructions.encode()).hexdigest() if instructions else None


def blocks(turn: Turn, bookmark: Bookmark, instructions: str | None, images: bool) -> list[Json]:
    changed = digest(instructions) != bookmark.instructions
    told = [
        _INSTRUCTIONS + (instructions or "(none)") if changed else None,
        _LOST if bookmark.lost else None,
        turn.note,
    ]
    opening = [_text(notes.show(each)) for each in told if each]
    resumption, prompt = turn.resumption, turn.prompt
    # Only the worker can tell a fork's turn from the parent's turn of the same id.
    if not (resumption and resumption.has_prompt and bookmark.turn_id == turn.id):
        opening += _files(prompt.files, images) if prompt.files else []
        opening += [_text(prompt.speaker)] if prompt.speaker else []
        # Agents take a leading slash for one of their own commands.
        if not opening and prompt.text.lstrip().startswith("/"):
            opening.append(_text(notes.show(_NO_COMMAND)))
        opening.append(_text(prompt.text if prompt.text.strip() else "(empty)"))
    if resumption:
        opening.append(_text(notes.bookmark(resumption.steps, resumption.pending)))
    return opening


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _files(files: Sequence[PromptFile], images: bool) -> list[Json]:
    """No file is sent as a link, which an agent would read without asking."""
    shown: dict[PromptFile, Json] = {}
    room = media.PROMPT_BYTES
    for file in files:
        if images and len(shown) < media.PROMPT_BLOCKS:
            media_type, data = media.read(file, room, media.IMAGES)
            if media_type:
                encoded, room = base64.b64encode(data).decode(), room - len(data)
                shown[file] = {"type": "image", "mimeType": media_type, "data": encoded}
    return [_text(media.listing(files, shown)), *shown.values()]
