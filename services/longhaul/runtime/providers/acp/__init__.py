"""Runs any agent that speaks the Agent Client Protocol, as `acp:<name>`."""

from functools import partial
from pathlib import Path

from longhaul.extensions.agents import AgentError, Provider
from longhaul.runtime.providers.acp import agent, home
from longhaul.runtime.providers.acp.dialect import Dialect
from longhaul.runtime.providers.acp.opencode import OpenCode
from longhaul.settings import AcpAgent, Pool
from longhaul_contracts.errors import Code

_GEMINI = AcpAgent(
    command=["gemini", "--acp", "--approval-mode", "default"],
    conversation=[".gemini/tmp", ".gemini/projects.json"],
)
PRESETS = {"opencode": OpenCode(), "gemini": Dialect("Gemini CLI", _GEMINI)}


def provider(name: str, pool: Pool) -> Provider:
    dialect = Dialect(f"acp:{name}", pool.acp[name]) if name in pool.acp else PRESETS.get(name)
    if not dialect:
        known = ", ".join(f"acp:{each}" for each in sorted({*PRESETS, *pool.acp}))
        message = f"This worker has no ACP agent named {name}. Add it to the pool's `acp`, or use "
        raise AgentError(Code.AGENT_MISSING, f"{message}one of: {known}.")
    program = Path(dialect.settings.command[0])
    return Provider(
        start=partial(agent.start, dialect),
        conversation=(home.BOOKMARK, *dialect.settings.conversation),
        programs=(program if len(program.parts) == 1 else program.absolute(),),
    )
