"""Keeps the model's keys out of the sandbox: the agent gets placeholders, and a proxy's address."""

from longhaul.runtime.model_gateway.gateway import ModelGateway

__all__ = ["ModelGateway"]
