"""Tells whether the model can enforce a JSON Schema.

Codex always asks for strict mode, in which the API refuses any schema outside a small subset. This
keeps well within that subset, since a schema that is not enforced is still asked for and checked.
"""

import json
from typing import Any

_SCHEMA_CHARS = 5000
_DEPTH = 5
_ENUM_VALUES = 100
_WORDS = {"type", "title", "description"}


def is_strict(schema: dict[str, Any] | None) -> bool:
    if not schema or schema.get("type") != "object" or len(json.dumps(schema)) > _SCHEMA_CHARS:
        return False
    return _fits(schema, _DEPTH)


def _fits(schema: Any, depth: int) -> bool:
    if not (isinstance(schema, dict) and depth):
        return False
    match {name: value for name, value in schema.items() if name not in _WORDS}, schema.get("type"):
        case {
            "properties": dict(fields),
            "required": list(required),
            "additionalProperties": False,
            **rest,
        }, "object":
            complete = not rest and sorted(fields) == sorted(required) and _plain(required)
            return complete and all(_fits(each, depth - 1) for each in fields.values())
        case {"items": items, **rest}, "array":
            return not rest and _fits(items, depth - 1)
        case {"enum": list(values), **rest}, "string":
            return not rest and 0 < len(values) <= _ENUM_VALUES and _plain(values)
        case rest, "string" | "integer" | "number" | "boolean":
            return not rest
    return False


def _plain(values: list[Any]) -> bool:
    """Whether they are strings that need no escape."""
    return all(isinstance(each, str) and json.dumps(each)[1:-1] == each for each in values)
