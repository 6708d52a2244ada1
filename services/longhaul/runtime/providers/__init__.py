"""The agents that a worker can run, by the name in `agent.provider`."""

from longhaul.extensions.agents import AgentError, Provider
from longhaul.runtime.system.imports import imported
from longhaul.settings import Pool
from longhaul_contracts.errors import Code

NAMES = ("claude", "codex", "acp:<name>", "muse", "scripted")


def load(name: str, pool: Pool) -> Provider:
    """Imports a provider only when a session needs it, since each has its own extra."""
    module, colon, agent = name.partition(":")
    if (f"{module}:<name>" if colon else name) not in NAMES:
        message = f"This worker has no provider named {name}. Use one of: {', '.join(NAMES)}."
        raise AgentError(Code.AGENT_MISSING, message)
    try:
        loaded = imported(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        message = (
            f"This worker lacks {error.name}. Install longhaul-agents with the extra [{module}]."
        )
        raise AgentError(Code.AGENT_MISSING, message) from error
    provider: Provider = loaded.provider(agent, pool) if agent else loaded.PROVIDER
    return provider
