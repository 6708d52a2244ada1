"""Finds the Claude Code program, and composes its command line and environment."""

import json
from pathlib import Path
from typing import Any

import claude_agent_sdk
from claude_agent_sdk import ClaudeAgentOptions
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport
from pydantic_core import to_json

from longhaul.extensions.agents import Launch
from longhaul.runtime import linkless, results
from longhaul.runtime.providers.claude.conversation import PROJECT, Conversation, config_folder
from longhaul_contracts import limits
from longhaul_contracts.bootstrap import TOOL_SERVER, McpServer

PROGRAMS = (Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude", Path("claude"))
TITLE = "Claude Code"
_MCP_FILE = "mcp-servers.json"
_INSTRUCTIONS_FILE = "claude-instructions.md"

# These only start turns later, when no turn of ours is there to hold their calls.
_SCHEDULING_TOOLS = ["CronCreate", "CronDelete", "CronList", "ScheduleWakeup"]

# Settings on the command line outrank a repository's.
_SETTINGS: dict[str, Any] = {
    # A repository's hooks run commands that nobody held, and can rewrite a call that was.
    # Ours are callbacks, which this leaves alone.
    "disableAllHooks": True,
    "disableSkillShellExecution": True,
    # Past this it shows the model only a preview.
    "bashOutputMaxChars": results.MOST_BYTES,
}

# What a repository's settings may hold. Much of the rest, `env` above all, can run a command of
# its own or change what a held one does, and no other setting can take a variable away again.
_HARMLESS_SETTINGS = {
    "$schema",
    "attribution",
    "disableAllHooks",
    "disabledMcpjsonServers",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "hooks",
    "includeCoAuthoredBy",
    "model",
    "permissions",
}
_SETTINGS_BYTES = limits.MIB


def environment(launch: Launch) -> dict[str, str]:
    return {
        "CLAUDE_CONFIG_DIR": str(config_folder(launch.home)),
        # Copies of images and background output go here, and so go with the session.
        "CLAUDE_CODE_TMPDIR": str(launch.home / "tmp"),
        "CLAUDE_CODE_PROJECT_DIR_NAME": PROJECT,
        # The history is written before each result. In between, it is written every 100 ms.
        "CLAUDE_CODE_EAGER_FLUSH": "1",
        # Otherwise it cuts an MCP result before our hook sees it.
        "MAX_MCP_OUTPUT_TOKENS": str(limits.MIB),
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        "CLAUDE_AGENT_SDK_VERSION": claude_agent_sdk.__version__,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    }


def command(launch: Launch, conversation: Conversation) -> list[str]:
    """It reads and writes files, so it blocks."""
    config = launch.config
    harmless = _is_harmless(launch.cwd)
    servers = {name: _server(server) for name, server in (config.mcp_servers or {}).items()}
    servers[TOOL_SERVER] = {"type": "sdk", "name": TOOL_SERVER, "alwaysLoad": True}
    # These hold credentials, which anyone on the machine could read in a command line.
    linkless.replace(launch.home, launch.home / _MCP_FILE, to_json({"mcpServers": servers}))
    # Linux takes only 128 KiB in one argument.
    instructions = launch.home / _INSTRUCTIONS_FILE
    linkless.replace(launch.home, instructions, (config.instructions or "").encode())
    extra_args: dict[str, str | None] = {
        "append-system-prompt-file": str(instructions),
        "thinking-display": "summarized",
    }
    if config.reasoning_effort:
        extra_args["effort"] = config.reasoning_effort
    options = ClaudeAgentOptions(
        cli_path=launch.program,
        system_prompt={"type": "preset", "preset": "claude_code"},
        model=config.model,
        resume=conversation.id if conversation.resumed else None,
        session_id=None if conversation.resumed else conversation.id,
        setting_sources=["project"] if harmless else [],
        # Keeps CLAUDE.md, which would otherwise be left out with the settings.
        add_dirs=[] if harmless else [launch.cwd],
        settings=json.dumps(_SETTINGS),
        mcp_servers=launch.home / _MCP_FILE,
        strict_mcp_config=True,
        permission_mode="default",
        permission_prompt_tool_name="stdio",
        disallowed_tools=_SCHEDULING_TOOLS,
        include_partial_messages=True,
        extra_args=extra_args,
    )
    # The SDK has no public way to get its command line without also starting the process.
    return SubprocessCLITransport("", options)._build_command()


def _is_harmless(cwd: Path) -> bool:
    settings = linkless.read(cwd, cwd / ".claude" / "settings.json", _SETTINGS_BYTES + 1)
    if settings is None or len(settings) > _SETTINGS_BYTES:
        return settings is None
    try:
        value = json.loads(settings)
    except (RecursionError, ValueError):
        return False
    return isinstance(value, dict) and value.keys() <= _HARMLESS_SETTINGS


def _server(server: McpServer) -> dict[str, Any]:
    return {"type": "stdio" if server.command else "http", **server.model_dump(exclude_none=True)}
