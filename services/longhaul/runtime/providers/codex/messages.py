"""Builds the messages that Codex is sent: a turn's first one, and its steers."""

from collections.abc import Sequence

from longhaul.extensions.agents import Prompt, PromptFile, Turn
from longhaul.runtime.providers import media
from longhaul.runtime.providers.codex import schemas
from longhaul.runtime.providers.codex.rollout import PROMPT, Rollout
from longhaul.runtime.providers.jsonrpc import Json
from longhaul.scripted import notes, steer_notes
from longhaul_contracts import limits

# Codex scales a large one down.
IMAGE_BYTES = 20 * limits.MIB

_UNTOLD = "These calls had ended before your process did, even if they show as aborted."


def opening(turn: Turn, rollout: Rollout | None) -> Json:
    resumption, prompt = turn.resumption, turn.prompt
    parts = note(turn.note) if turn.note else []
    shown: list[str] = []
    # Only the worker can tell a fork's turn from the parent's turn of the same id.
    if resumption and resumption.has_prompt and rollout and rollout.turn_id == turn.id:
        client_id, shown = None, list(rollout.texts)
        if rollout.untold:
            parts += note("\n".join([_UNTOLD, *rollout.untold.values()]))
    else:
        client_id = PROMPT + turn.id
        text = prompt.text if prompt.text.strip() else "(empty)"
        parts += [*_files(prompt.files), *_texts(prompt.speaker, text)]
    if resumption:
        for each in resumption.steers:
            if (text := steer_notes.show(each.text, each.speaker)) in shown:
                shown.remove(text)
            else:
                parts += steer(each)
        parts += _texts(notes.bookmark(resumption.steps, resumption.pending))
    return {"input": parts, "clientUserMessageId": client_id, **_schema(prompt)}


def reminder(prompt: Prompt) -> Json:
    return {"input": note("The user's last message has had no reply yet."), **_schema(prompt)}


def steer(prompt: Prompt) -> list[Json]:
    return [*_files(prompt.files), *_texts(steer_notes.show(prompt.text, prompt.speaker))]


def note(text: str) -> list[Json]:
    return _texts(notes.show(text))


def _schema(prompt: Prompt) -> Json:
    return {"outputSchema": prompt.output_schema} if schemas.is_strict(prompt.output_schema) else {}


def _texts(*texts: str | None) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts if text]


def _files(files: Sequence[PromptFile]) -> list[Json]:
    """Codex reads an image itself, in the sandbox, and says so in place of a damaged one."""
    fitting = [e for e in files if e.media_type in media.IMAGES and e.byte_size <= IMAGE_BYTES]
    shown = fitting[: media.PROMPT_BLOCKS]
    images = [{"type": "localImage", "path": str(each.path)} for each in shown]
    return [*images, *_texts(media.listing(files, shown))] if files else []
