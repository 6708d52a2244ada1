"""Tells whether the model can enforce a JSON Schema.

Codex always asks for strict mode, in which the API refuses any schema outside a small subset. This
keeps well within that subset, since a schema that is not enforced is still asked for and checked.
"""

import json
from typing import Any

_SCHEMA_CHARS = 5000
_DEPTH = 5
_LIST_VALUES = 100
_WORDS = {"type", "title", "description"}


def is_strict(schema: dict[str, Any] | None) -> bool:
    if not schema or schema.get("type") != "object" or len(json.dumps(schema)) > _SCHEMA_CHARS:
        return False
    return _fits(schema, _DEPTH)


def _fits(schema: Any, depth: int) -> bool:
    if not (isinstance(schema, dict) and depth):
        return False
    kind, keywords = schema.get("type"), schema.keys() - _WORDS
    if kind == "object" and keywords == {"properties", "required", "additionalProperties"}:
        fields, required = schema["properties"], schema["required"]
        closed = schema["additionalProperties"] is False and isinstance(fields, dict)
        complete = closed and _plain(required) and sorted(fields) == sorted(required)
        return complete and all(_fits(each, depth - 1) for each in fields.values())
    if kind == "array" and keywords == {"items"}:
        return _fits(schema["items"], depth - 1)
    if kind == "string" and keywords == {"enum"}:
        return _plain(schema["enum"])
    return kind in ("string", "integer", "number", "boolean") and not keywords


def _plain(values: Any) -> bool:
    """Whether it is a short list of strings that need no escape."""
    if not (isinstance(values, list) and 0 < len(values) <= _LIST_VALUES):
        return False
    return all(isinstance(each, str) and json.dumps(each)[1:-1] == each for each in values)
