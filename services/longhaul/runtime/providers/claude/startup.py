"""Works out how a Claude Code process must start, to go on where the one before it stopped."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from longhaul.extensions.agents import Launch, RepositoryRule
from longhaul.runtime.providers.claude import conversation, program, repository, shell
from longhaul.runtime.providers.claude.state import SavedState
from longhaul_contracts.events import SettingsSkipped

_SUB_AGENTS_STOPPED = (
    "These sub-agents were stopped before they had finished: {}. Each keeps its conversation, "
    "and goes on when you write to it with SendMessage. Tell it the outcome of any call that it "
    "waited on."
)


@dataclass(frozen=True)
class Startup:
    argv: list[str]
    folder: Path
    conversation: conversation.Conversation
    rules: list[RepositoryRule]
    # What the log has yet to be told of the repository's settings.
    skipped: list[SettingsSkipped]
    # For the model: what this process lacks of the one before.
    losses: list[str]


def prepare(launch: Launch, state: SavedState) -> Startup:
    """Makes `state` the new process's. It blocks."""
    opened, settings = conversation.open_in(launch.home), repository.prepare(launch)
    start = shell.start(launch.cwd, Path(state.cwd or launch.cwd), opened.found)
    argv = program.command(launch, opened, settings, start.folder, state.planning)
    losses = [start.note] if start.note else []
    if state.sub_agents:
        losses.append(_SUB_AGENTS_STOPPED.format(json.dumps(state.sub_agents)))
    told = hashlib.sha256(b"".join(each.encode() for each in settings.skipped)).hexdigest()
    skipped = settings.skipped if told != state.told else []
    state.cwd, state.sub_agents, state.told = str(launch.cwd), [], told
    return Startup(argv, start.folder, opened, settings.rules, skipped, losses)
