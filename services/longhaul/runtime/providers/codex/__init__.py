"""The provider that runs Codex."""

from longhaul.extensions.agents import Provider
from longhaul.runtime.providers.codex import rollout
from longhaul.runtime.providers.codex.agent import start
from longhaul.runtime.providers.codex.program import PROGRAMS

PROVIDER = Provider(start, (rollout.FOLDER,), PROGRAMS, skills=".agents/skills")
