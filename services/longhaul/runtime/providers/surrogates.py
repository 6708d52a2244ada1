"""Replaces the halves of surrogate pairs that JSON can spell but UTF-8 cannot carry."""

import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")


def scrub(value: Any) -> Any:
    """A copy of a parsed JSON value with U+FFFD for each lone surrogate."""
    match value:
        case str():
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        case list():
            return [scrub(item) for item in value]
        case dict():
            return {scrub(key): scrub(item) for key, item in value.items()}
    return value
