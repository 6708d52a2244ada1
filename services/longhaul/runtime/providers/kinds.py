"""Sorts tools into the kinds that policies and the log speak of."""

from longhaul_contracts.events import ToolKind

_NAMES: dict[ToolKind, tuple[str, ...]] = {
    "shell": ("shell", "bash", "powershell", "monitor"),
    "read": ("read",),
    "edit": ("edit", "multiedit", "notebookedit", "write"),
    "search": ("search", "glob", "grep"),
    "fetch": ("fetch", "webfetch", "websearch"),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}


def kind_of(name: str) -> ToolKind:
    return "mcp" if name.startswith("mcp__") else _KINDS.get(name.lower(), "other")
