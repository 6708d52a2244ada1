"""Durable sessions for coding agents."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from longhaul.client import Call, Client, Event, File, Refusal, Session, Turn

__all__ = ["Call", "Client", "Event", "File", "Refusal", "Session", "Turn"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `longhaul --help` does not pay for pydantic and nats-py.
    if name in __all__:
        from longhaul import client

        return getattr(client, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
