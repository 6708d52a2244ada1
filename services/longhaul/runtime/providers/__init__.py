"""Loads the built-in provider that `agent.provider` names. `settings/providers.py` lists them."""

from typing import assert_never

from longhaul.extensions.agents import AgentError, Provider
from longhaul.runtime.system import imports
from longhaul.settings import Pool
from longhaul.settings.providers import BuiltIn, find
from longhaul_contracts.errors import Code


def load(name: str, pool: Pool) -> Provider:
    """Imports a provider only when it is needed, since each has its own extra. It blocks."""
    if not (built_in := find(name)):
        names = ", ".join(each.value.name for each in BuiltIn)
        message = f"This worker has no provider named {name}. Use one of: {names}."
        raise AgentError(Code.AGENT_MISSING, message)
    try:
        with imports.ONE_AT_A_TIME:
            return _import(built_in, name, pool)
    except ModuleNotFoundError as error:
        extra = built_in.value.extra
        message = (
            f"This worker lacks {error.name}. Install longhaul-agents with the extra [{extra}]."
        )
        raise AgentError(Code.AGENT_MISSING, message) from error


def _import(built_in: BuiltIn, name: str, pool: Pool) -> Provider:
    match built_in:
        case BuiltIn.CLAUDE:
            from longhaul.runtime.providers import claude

            return claude.PROVIDER
        case BuiltIn.CODEX:
            from longhaul.runtime.providers import codex

            return codex.PROVIDER
        case BuiltIn.OPENCODE | BuiltIn.GEMINI | BuiltIn.ACP:
            from longhaul.runtime.providers import acp

            return acp.provider(built_in, name, pool)
        case BuiltIn.MUSE:
            from longhaul.runtime.providers import muse

            return muse.PROVIDER
        case BuiltIn.SCRIPTED:
            from longhaul.runtime.providers import scripted

            return scripted.PROVIDER
        case _:
            assert_never(built_in)
