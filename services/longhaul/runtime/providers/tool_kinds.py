"""Sorts tools into the kinds that policies and the log speak of."""

from typing import Any

from longhaul_contracts.bootstrap import TOOL_SERVER
from longhaul_contracts.events import ToolKind, ToolUse

_NAMES: dict[ToolKind, tuple[str, ...]] = {
    "shell": ("shell", "bash", "powershell", "monitor"),
    "read": ("read",),
    "edit": ("edit", "multiedit", "notebookedit", "write", "apply_patch"),
    "search": ("search", "glob", "grep"),
    "fetch": ("fetch", "webfetch", "websearch"),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}

PRODUCT_PREFIX = f"mcp__{TOOL_SERVER}__"


def kind_of(name: str) -> ToolKind:
    return "mcp" if name.startswith("mcp__") else _KINDS.get(name.lower(), "other")


def tool_use(name: str, given: dict[str, Any]) -> ToolUse:
    """A product's tool goes by its own name."""
    return ToolUse(name=name.removeprefix(PRODUCT_PREFIX), kind=kind_of(name), input=given)
