"""Finds what the real Responses API would refuse in a request, and words it as that does."""

import hashlib
import re
from collections.abc import Iterator

from longhaul.scripted.replies import Invalid, Json

_ID_CHARS = 64
_SEAL_CHARS = 32
# The ids of an earlier release's reasoning, which stored conversations hold with nothing encrypted.
_NEVER_SEALED = re.compile(r"rs_[0-9a-f]{16}-\d+_[0-9a-f]{12}")
# Each kind of call that the client answers, and the kind of its output.
OUTPUTS = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}


def seal(content: str) -> str:
    """Stands for encrypted reasoning. It has no key, so that any instance can check it."""
    return content + hashlib.sha256(content.encode()).hexdigest()[:_SEAL_CHARS]


def mistakes(request: Json) -> Iterator[Invalid]:
    ids: set[str] = set()
    # By call id, the kind of output that it takes.
    calls: dict[str, str] = {}
    answered: set[str] = set()
    for at, item in enumerate(request["input"]):
        kind, call_id = item.get("type", "message"), item.get("call_id")
        for name in ("id", "call_id"):
            if len(item.get(name) or "") > _ID_CHARS:
                why = f"Invalid 'input[{at}].{name}': string too long. The most is {_ID_CHARS}."
                yield Invalid(why, "string_above_max_length")
        if item_id := item.get("id"):
            if item_id in ids:
                yield Invalid(f"Duplicate item found with id {item_id}.")
            ids.add(item_id)
        if kind in OUTPUTS:
            if call_id in calls:
                yield Invalid(f"Duplicate 'call_id': {call_id}.")
            calls[call_id] = OUTPUTS[kind]
        elif kind in OUTPUTS.values():
            if calls.get(call_id) != kind:
                yield Invalid(f"No tool call found for {_words(kind)} with call_id {call_id}.")
            # A custom tool may give more output later, as Codex's `exec` does.
            if call_id in answered and kind != "custom_tool_call_output":
                yield Invalid(f"Duplicate {kind} for call_id {call_id}.")
            answered.add(call_id)
        elif kind in ("reasoning", "compaction"):
            yield from _reasoning(item, stored=request.get("store", True))
    for call_id, kind in calls.items():
        if call_id not in answered:
            call = _words(kind).removesuffix(" output")
            yield Invalid(f"No tool output found for {call} {call_id}.")


def _reasoning(item: Json, stored: bool) -> Iterator[Invalid]:
    content, item_id = item.get("encrypted_content"), item.get("id")
    if content and content != seal(content[:-_SEAL_CHARS]):
        why = f"The encrypted content for item {item_id} could not be verified."
        yield Invalid(why, "invalid_encrypted_content")
    elif item_id and not (content or stored or _NEVER_SEALED.fullmatch(item_id)):
        why = "Items are not persisted when `store` is set to false."
        yield Invalid(f"Item with id '{item_id}' not found. {why}", status=404)


def _words(kind: str) -> str:
    return kind.replace("_", " ")
