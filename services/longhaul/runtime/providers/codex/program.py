"""Finds the Codex program, and composes its command line and settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import codex_cli_bin  # type: ignore[import-untyped]

from longhaul.core.policy import judge
from longhaul.extensions.agents import AgentError, Launch
from longhaul.runtime.context import long_results
from longhaul.runtime.providers.codex import diagnostics
from longhaul.runtime.providers.codex.repository import Repository
from longhaul.runtime.providers.jsonrpc import Json
from longhaul.runtime.providers.tool_server import Endpoint
from longhaul_contracts import limits
from longhaul_contracts.bootstrap import TOOL_SERVER, McpServer
from longhaul_contracts.errors import Code
from longhaul_contracts.events import ToolUse

PROGRAMS = (Path(codex_cli_bin.__file__).parent / "bin" / "codex", Path("codex"))
KEY = "OPENAI_API_KEY"

_PROVIDER = "longhaul"
_TOOL_SECONDS = limits.RPC_DEADLINE_MS // 1000 + 60
_SERVER_START_SECONDS = 30
# Of a server's settings: one could approve its tools, and one would stop Codex if it failed.
_NOT_A_REPOSITORYS = ("tools", "required")
_RETRIES = {
    # These would be made in silence.
    "request_max_retries": 0,
    # Codex announces these, and honours retry-after. Its own wait doubles without a limit, so
    # after the one of 26 s the provider takes over.
    "stream_max_retries": 8,
    # A stalled stream is asked for again before the worker, by default, takes Codex for silent.
    "stream_idle_timeout_ms": 270_000,
}

# What an earlier process left in Codex's home could trust a repository, or allow a command. The
# sandbox clears it, since the worker must not write through a link that the agent has made.
_PREPARE = """mkdir -p "$CODEX_HOME" && cd "$CODEX_HOME" &&
rm -rf config.toml rules hooks.json .env &&
printf %s "$LONGHAUL_CODEX_CONFIG" > config.toml && unset LONGHAUL_CODEX_CONFIG && exec "$@"
"""

_FEATURES_OFF = (
    # Nobody is asked about what is typed into a terminal. Without one, standard input is closed.
    "unified_exec_tty",
    # These act without asking, or outside a turn.
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "image_generation",
    "memories",
    "multi_agent",
    "plugins",
    "skill_mcp_dependency_install",
    "tool_suggest",
    # It would write the environment, with its keys, to a file.
    "shell_snapshot",
    # A steer would cut the model's reply short.
    "instant_interrupt",
    # It would not say how long it waits. The provider retries instead.
    "unbounded_connection_retries",
    "api_key_model_discovery",
)
_SETTINGS: dict[str, Any] = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "features.default_mode_request_user_input": True,
    "agents.enabled": False,
    "web_search": "disabled",
    "analytics.enabled": False,
    "feedback.enabled": False,
    "otel.metrics_exporter": "none",
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "ephemeral",
    # A login shell would replace the session's PATH.
    "allow_login_shell": False,
    "shell_environment_policy.ignore_default_excludes": True,
    # Codex's own sandbox is never used. This only keeps it from looking for one.
    "sandbox_mode": "danger-full-access",
    "suppress_unstable_features_warning": True,
}


def command(launch: Launch) -> list[str]:
    # Codex shows an image without asking, so it may only where nobody would have been asked.
    any_image = ToolUse(name="view_image", kind="read", input={})
    viewing = judge(launch.product.policy, any_image, launch.product.operator_policy)
    settings = {**_SETTINGS, "features.view_image": viewing.action == "allow"}
    # It counts four bytes as a token, and would cut a shortened result again.
    settings["tool_output_token_limit"] = long_results.agents_cap(launch.result_bytes) // 4
    options = [f"--config={line}" for line in _toml(settings)]
    return ["sh", "-c", _PREPARE, "sh", str(launch.program), "app-server", *options]


def environment(launch: Launch) -> dict[str, str]:
    """A URL may hold a secret, which anyone on the machine could read in a command line."""
    env = launch.sandbox.env
    provider: Json = {"env_key": KEY} if env.get(KEY) else {"requires_openai_auth": True}
    config = {"model_provider": _PROVIDER}
    if url := env.get("OPENAI_BASE_URL"):
        provider["base_url"] = config["chatgpt_base_url"] = url
    for name, value in {"name": _PROVIDER, **provider, **_RETRIES}.items():
        config[f"model_providers.{_PROVIDER}.{name}"] = value
    return {
        "CODEX_HOME": str(launch.home / ".codex"),
        "LONGHAUL_CODEX_CONFIG": "\n".join(_toml(config)),
        "NO_COLOR": "1",
        **diagnostics.VARIABLES,
    }


def thread_settings(launch: Launch, tools: Endpoint, repository: Repository) -> Json:
    """The session's own settings win over the repository's."""
    config = launch.config
    servers = {
        name: {key: value for key, value in each.items() if key not in _NOT_A_REPOSITORYS}
        for name, each in repository.servers.items()
    }
    servers |= {name: _server(name, each) for name, each in (config.mcp_servers or {}).items()}
    servers[TOOL_SERVER] = {
        "url": tools.url,
        "http_headers": {"Authorization": f"Bearer {tools.token}"},
        "required": True,
        # Otherwise the model sees them only once it has searched for them.
        "omit_tools_from": ["deferred"],
    }
    timeouts = {"tool_timeout_sec": _TOOL_SECONDS, "startup_timeout_sec": _SERVER_START_SECONDS}
    held = {"default_tools_approval_mode": "prompt"}
    env = launch.sandbox.env
    # Commands get the session's own values of these, if it has any.
    restored = {name: env[name] for name in diagnostics.VARIABLES if name in env}
    own = {name: value for name, value in repository.env.items() if name not in (config.env or {})}
    instructions = (repository.settings.get("developer_instructions"), config.instructions)
    return {
        "cwd": str(launch.cwd),
        "model": config.model,
        "modelProvider": _PROVIDER,
        "developerInstructions": "\n\n".join(str(each) for each in instructions if each) or None,
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        # A thread that opens with the right to write makes Codex trust the repository, and obey
        # its .codex folder. Marking it untrusted would drop AGENTS.md. So only turns get the right.
        "sandbox": "read-only",
        "config": {
            **repository.settings,
            "features.hooks": bool(repository.hooks),
            **({"hooks": repository.hooks, "bypass_hook_trust": True} if repository.hooks else {}),
            "mcp_servers": {name: timeouts | each | held for name, each in servers.items()},
            "mcp_optional_startup_grace_ms": _SERVER_START_SECONDS * 1000,
            "shell_environment_policy.exclude": [*diagnostics.VARIABLES],
            "shell_environment_policy.set": restored | own,
        },
    }


def turn_settings(launch: Launch) -> Json:
    return {
        "sandboxPolicy": {"type": "externalSandbox", "networkAccess": "enabled"},
        "effort": launch.config.reasoning_effort,
        "summary": "auto",
    }


def _server(name: str, server: McpServer) -> Json:
    if server.command:
        return {"command": server.command, "args": server.args or [], "env": server.env or {}}
    if server.type == "sse":
        message = f"Codex cannot use the MCP server {name} over sse. Give its http URL instead."
        raise AgentError(Code.AGENT_FAILED, message)
    return {"url": server.url, "http_headers": server.headers or {}}


def _toml(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
