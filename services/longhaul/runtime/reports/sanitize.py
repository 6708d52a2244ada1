"""Makes what an agent produced fit for the log: text that UTF-8 carries, JSON that anyone reads."""

import json
import math
from typing import Any

from longhaul_contracts import limits
from longhaul_contracts.events import ToolUse

# At six bytes a character, the worst that JSON can do, this still fits one report.
_TEXT_CHARS = 10_000_000
# Leaves room for the levels of the frame around it.
_DEPTH = limits.JSON_DEPTH - 8


def text(value: str) -> str:
    if len(value) > _TEXT_CHARS:
        value = f"{value[:_TEXT_CHARS]}\n[{len(value) - _TEXT_CHARS:,} more characters not kept]"
    if value.isascii():
        return value
    return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def name(value: str) -> str:
    return text(value[: limits.ID_CHARS]) or "?"


def tool(use: ToolUse) -> ToolUse:
    return ToolUse(name=name(use.name), kind=use.kind, input=data(use.input))


def data(value: Any, depth: int = 0) -> Any:
    """What cannot stay as it is becomes its JSON text, so that two inputs still differ."""
    match value:
        case str():
            return text(value)
        case dict() if depth < _DEPTH:
            return {text(key): data(item, depth + 1) for key, item in value.items()}
        case list() if depth < _DEPTH:
            return [data(item, depth + 1) for item in value]
        case int() if abs(value) <= limits.SAFE_INTEGER:
            return value
        case float() if math.isfinite(value):
            return value
    return None if value is None else json.dumps(value)
