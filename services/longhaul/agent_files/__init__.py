"""An agent as a folder: agent.yaml, instructions.md, tests.yaml and skills."""

from longhaul.agent_files.folder import AgentFolder, load, read
from longhaul.documents import BadFile

__all__ = ["AgentFolder", "BadFile", "load", "read"]
