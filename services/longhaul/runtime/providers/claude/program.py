"""Finds the Claude Code program, and works out how a process of it must start."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import claude_agent_sdk
from claude_agent_sdk import ClaudeAgentOptions
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from longhaul.extensions.agents import Launch, RepositoryRule
from longhaul.runtime.context import long_results
from longhaul.runtime.providers.claude import conversation, repository, sign_in
from longhaul.runtime.providers.claude.conversation import (
    PROJECT,
    Conversation,
    Found,
    config_folder,
)
from longhaul.runtime.providers.claude.repository import Repository
from longhaul.runtime.providers.claude.state import SavedState
from longhaul.runtime.system import nofollow
from longhaul_contracts import limits
from longhaul_contracts.bootstrap import TOOL_SERVER, McpServer
from longhaul_contracts.events import SettingsSkipped

PROGRAMS = (Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude", Path("claude"))
TITLE = "Claude Code"
_MCP_FILE = "mcp-servers.json"
_INSTRUCTIONS_FILE = "claude-instructions.md"

# These only start turns later, when no turn of ours is there to hold their calls.
_SCHEDULING_TOOLS = ["CronCreate", "CronDelete", "CronList", "ScheduleWakeup"]

# Settings on the command line outrank a repository's.
_SETTINGS: dict[str, Any] = {
    # In plan mode it would have a model judge calls that the policy has already allowed.
    "disableAutoMode": "disable",
    "useAutoModeDuringPlan": False,
    # It deletes histories that are older, and a session may wait for longer than its 30 days.
    "cleanupPeriodDays": 36_500,
}
# A repository's hooks run commands that nobody held. Ours are callbacks, which this leaves alone.
_UNTRUSTED_SETTINGS = {"disableAllHooks": True, "disableSkillShellExecution": True}
# A skill's folder may also be a plugin, whose language server is a command that nobody held. Only
# managed settings can stop that.
_UNTRUSTED_MANAGED = {"blockedMarketplaces": [{"source": "skills-dir"}]}

_SHELL_MOVED = "Your shell could not be kept in {}. It is in {}."
_SUB_AGENTS_STOPPED = (
    "These sub-agents were stopped before they had finished: {}. Each keeps its conversation, "
    "and goes on when you write to it with SendMessage. Tell it the outcome of any call that it "
    "waited on."
)


def base_environment(home: Path) -> dict[str, str]:
    """For any run of the program, in a session or not."""
    return {
        "CLAUDE_CONFIG_DIR": str(config_folder(home)),
        # Copies of images and background output go here, and so go with the session.
        "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def environment(launch: Launch) -> dict[str, str]:
    return {
        **base_environment(launch.home),
        "CLAUDE_CODE_PROJECT_DIR_NAME": PROJECT,
        # The history is written before each result. In between, it is written every 100 ms.
        "CLAUDE_CODE_EAGER_FLUSH": "1",
        # Otherwise it cuts an MCP result before our hook sees it.
        "MAX_MCP_OUTPUT_TOKENS": str(limits.MIB),
        # An `@path` in a skill's text would read a file that no policy has seen.
        **({} if launch.trusted else {"CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1"}),
        **(sign_in.VARIABLES if launch.sign_in else {}),
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        "CLAUDE_AGENT_SDK_VERSION": claude_agent_sdk.__version__,
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
        # It then waits out rate limits and overload, and the worker says when that is enough.
        "CLAUDE_CODE_RETRY_WATCHDOG": "1",
        # After a cut stream it would ask for the reply in one piece, and show no sign of life.
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    }


def command(
    launch: Launch, conversation: Conversation, repository: Repository, folder: Path, planning: bool
) -> list[str]:
    """For a process that starts in `folder`. It writes files, so it blocks."""
    config = launch.config
    servers = {name: _server(server) for name, server in (config.mcp_servers or {}).items()}
    servers = repository.mcp_servers | servers
    if folder != launch.cwd:
        servers = {name: _started_in(launch.cwd, server) for name, server in servers.items()}
    servers[TOOL_SERVER] = {"type": "sdk", "name": TOOL_SERVER, "alwaysLoad": True}
    # These hold credentials, which anyone on the machine could read in a command line.
    nofollow.replace(
        launch.home, launch.home / _MCP_FILE, json.dumps({"mcpServers": servers}).encode()
    )
    # Linux takes only 128 KiB in one argument.
    instructions = launch.home / _INSTRUCTIONS_FILE
    nofollow.replace(launch.home, instructions, (config.instructions or "").encode())
    extra_args: dict[str, str | None] = {
        "append-system-prompt-file": str(instructions),
        "thinking-display": "summarized",
    }
    if config.reasoning_effort:
        extra_args["effort"] = config.reasoning_effort
    if not launch.trusted:
        extra_args["managed-settings"] = json.dumps(_UNTRUSTED_MANAGED)
    if repository.config_root != folder:
        extra_args["project-config-root"] = str(repository.config_root)

    settings = _SETTINGS if launch.trusted else _SETTINGS | _UNTRUSTED_SETTINGS
    # Past this it shows the model only a preview.
    settings = settings | {"bashOutputMaxChars": long_results.agents_cap(launch.result_bytes)}
    if launch.memory:  # Or it would keep its notes in a folder that no other session has.
        settings = settings | {"autoMemoryDirectory": str(launch.memory)}

    options = ClaudeAgentOptions(
        cli_path=launch.program,
        system_prompt={"type": "preset", "preset": "claude_code"},
        model=config.model,
        resume=conversation.id if conversation.resumed else None,
        session_id=None if conversation.resumed else conversation.id,
        setting_sources=["user", "project", "local"] if launch.trusted else ["user", "project"],
        # Without it, the shell could not leave the folder that it starts in.
        add_dirs=[] if folder == launch.cwd else [launch.cwd],
        settings=json.dumps(settings),
        mcp_servers=launch.home / _MCP_FILE,
        strict_mcp_config=True,
        permission_mode="plan" if planning else "default",
        # It offers these two only if they are named. Their calls are held like any other.
        allowed_tools=["Glob", "Grep"],
        permission_prompt_tool_name="stdio",
        disallowed_tools=_SCHEDULING_TOOLS,
        include_partial_messages=True,
        extra_args=extra_args,
    )
    # The SDK has no public way to get its command line without also starting the process.
    return SubprocessCLITransport("", options)._build_command()


def _started_in(cwd: Path, server: Any) -> Any:
    """A server's command is relative to the working folder, wherever the shell has gone."""
    match server:
        case {"command": str(command)} if isinstance(args := server.get("args", []), list):
            script = 'cd -- "$0" && exec "$@"'
            return server | {"command": "sh", "args": ["-c", script, str(cwd), command, *args]}
    return server


def _server(server: McpServer) -> dict[str, Any]:
    return {"type": "stdio" if server.command else "http", **server.model_dump(exclude_none=True)}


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
    """To go on where the process before it stopped. Makes `state` the new one's. It blocks."""
    opened, settings = conversation.open_in(launch.home), repository.prepare(launch)
    folder, losses = _shell_folder(launch.cwd, Path(state.cwd or launch.cwd), opened.found)
    argv = command(launch, opened, settings, folder, state.planning)
    if state.sub_agents:
        losses.append(_SUB_AGENTS_STOPPED.format(json.dumps(state.sub_agents)))
    told = hashlib.sha256(b"".join(each.encode() for each in settings.skipped)).hexdigest()
    skipped = settings.skipped if told != state.told else []
    state.cwd, state.sub_agents, state.told = str(launch.cwd), [], told
    return Startup(argv, folder, opened, settings.rules, skipped, losses)


def _shell_folder(cwd: Path, earlier_cwd: Path, found: Found) -> tuple[Path, list[str]]:
    """The folder to start in, and a note for the model if its shell cannot be where it was.

    `earlier_cwd` is what `cwd` was when the history was written.
    """
    was = Path(found.folder or cwd)
    root = next((each for each in (cwd, earlier_cwd) if was.is_relative_to(each)), None)
    now = cwd
    if found.worktree:  # Claude Code goes back to its top, wherever it is started.
        top = Path(found.worktree)
        if top.is_relative_to(cwd) and _is_folder(cwd, top.relative_to(cwd)):
            if was == top:
                return cwd, []
            now = top
    elif root and _is_folder(cwd, was.relative_to(root)):
        return cwd / was.relative_to(root), []
    return cwd, [_SHELL_MOVED.format(json.dumps(str(was)), json.dumps(str(now)))]


def _is_folder(cwd: Path, below: Path) -> bool:
    try:
        with nofollow.entered(cwd, below.parts):
            return ".." not in below.parts
    except (OSError, ValueError):
        return False
