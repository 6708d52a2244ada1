"""An agent's folder and longhaul, as one executable file."""

import re
from dataclasses import dataclass
from pathlib import Path


def slug(name: str) -> str:
    """An agent's name, as part of a file's or a service's."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:64].strip("-") or "agent"


@dataclass(frozen=True)
class Packed:
    """The file that this process was started from."""

    python: str
    file: Path
    name: str
    # The agent's, unpacked.
    folder: Path

    @property
    def installation(self) -> str:
        """The name of its data folder, and of its service."""
        return f"longhaul-{slug(self.name)}"

    @property
    def serve(self) -> list[str]:
        return [self.python, str(self.file), "serve"]
