"""The agents that the suite runs on. Each module of agents/ has one, as `SUBJECT`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

ORDER = ["claude", "codex", "opencode", "muse", "scripted"]


@dataclass(frozen=True)
class Subject:
    title: str
    provider: str
    # By capability, what happens instead. The suite checks that it is indeed lacking.
    lacks: dict[str, str] = field(default_factory=dict)
    # By capability, a limit of what it can do.
    notes: dict[str, str] = field(default_factory=dict)
    # Given the scripted model, the settings of the pool that runs it.
    pool: Callable[..., dict] = lambda model: {}
    # More fields of the bootstrap's `agent`.
    agent: dict = field(default_factory=dict)
    # Whether its turns go through the scripted model.
    has_model: bool = True


def subjects():
    names = sorted(
        (each.stem for each in Path(__file__).parent.glob("agents/*.py")), key=ORDER.index
    )
    return {name: import_module(f"tests.conformance.agents.{name}").SUBJECT for name in names}
