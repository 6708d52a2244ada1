"""The agents that a worker can run, by the name in `agent.provider`."""

from importlib import import_module

from longhaul.extensions.agents import AgentError, Provider
from longhaul_contracts.errors import Code

NAMES = ("claude", "scripted")


def load(name: str) -> Provider:
    """Imports a provider only when a session needs it, since each has its own extra."""
    if name not in NAMES:
        message = f"This worker has no provider named {name}. Use one of: {', '.join(NAMES)}."
        raise AgentError(Code.AGENT_MISSING, message)
    try:
        provider: Provider = import_module(f"{__name__}.{name}").PROVIDER
    except ModuleNotFoundError as error:
        message = (
            f"This worker lacks {error.name}. Install longhaul-agents with the extra [{name}]."
        )
        raise AgentError(Code.AGENT_MISSING, message) from error
    return provider
