"""Looks after the agents' programs, outside any session: installing, signing in, and models."""

from longhaul.runtime.management.installer import installed
from longhaul.runtime.secrets.agent_tokens import AgentTokens

__all__ = ["AgentTokens", "installed"]
