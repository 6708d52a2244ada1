"""What a product may implement to change how longhaul treats its sessions."""

from longhaul.extensions.interface import (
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
