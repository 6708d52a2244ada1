"""The provider that runs Claude Code."""

from longhaul.runtime.providers.claude.agent import start
from longhaul.runtime.providers.claude.program import find_program

__all__ = ["find_program", "start"]
