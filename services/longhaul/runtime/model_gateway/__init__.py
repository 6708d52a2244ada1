"""Keeps the model's keys out of the sandbox: the agent gets placeholders, and a proxy's address."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longhaul.runtime.model_gateway.gateway import ModelGateway


def new() -> "ModelGateway":
    # Its HTTP client and server are a quarter of a worker's start, and most pools have no gateway.
    from longhaul.runtime.model_gateway.gateway import ModelGateway

    return ModelGateway()
