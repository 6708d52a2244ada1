"""What a product may implement to change how longhaul treats its sessions."""

from longhaul.extensions.ports import (
    Admission,
    Context,
    Extension,
    KeptPayload,
    PayloadStore,
    Profile,
    RemovingStore,
    Tool,
    TurnEnd,
)

__all__ = [
    "Admission",
    "Context",
    "Extension",
    "KeptPayload",
    "PayloadStore",
    "Profile",
    "RemovingStore",
    "Tool",
    "TurnEnd",
]
