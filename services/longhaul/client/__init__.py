"""The Python client for products. It needs only the contracts and nats-py."""

from longhaul.client.client import Client
from longhaul.client.handlers import Call
from longhaul.client.session import Session, Turn
from longhaul.transport.files import File
from longhaul_contracts.envelope import Event
from longhaul_contracts.errors import Refusal

__all__ = ["Call", "Client", "Event", "File", "Refusal", "Session", "Turn"]
