"""The provider that runs Claude Code."""

from longhaul.extensions.agents import Provider
from longhaul.runtime.providers.claude import conversation
from longhaul.runtime.providers.claude.agent import start
from longhaul.runtime.providers.claude.program import PROGRAMS

PROVIDER = Provider(start, conversation.KEPT, PROGRAMS, skills=".claude/skills")
