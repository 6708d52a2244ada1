"""The preset for OpenCode: it asks before every call, and talks to its model alone."""

import json
import secrets
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from longhaul.extensions.agents import Launch, Spent
from longhaul.runtime.context import long_results
from longhaul.runtime.providers import tool_kinds, tool_server
from longhaul.runtime.providers.acp import home, opencode_repository, opencode_store
from longhaul.runtime.providers.acp.dialect import Call, Dialect, Repository, mcp_name
from longhaul.runtime.providers.managed import JobSandbox
from longhaul.runtime.providers.tool_server import Endpoint
from longhaul.settings import AcpAgent
from longhaul_contracts import limits
from longhaul_contracts.events import ToolUse

_INSTRUCTIONS = "opencode-instructions.md"
# What our plugin has added to results, which OpenCode does not store.
_TOLD = "opencode-told.jsonl"
_PLUGINS = ("opencode-guard.js", "opencode-watch.js")
_ANTHROPIC_MODEL = "anthropic/claude-sonnet-4-6"
_WHOLE_BYTES = 2 * limits.MIB
_SWITCHES = (
    "DISABLE_PROJECT_CONFIG",
    "DISABLE_AUTOUPDATE",
    "DISABLE_MODELS_FETCH",
    "DISABLE_DEFAULT_PLUGINS",
    "DISABLE_LSP_DOWNLOAD",
    "DISABLE_FFF",
    "EXPERIMENTAL_DISABLE_FILEWATCHER",
)
# The last rule that matches wins.
_PERMISSIONS = {
    "*": "ask",
    # Each of these would be a second request about one call.
    "external_directory": "allow",
    "doom_loop": "allow",
    # It passes neither questions nor a sub-agent's requests on to ACP, and would wait for ever.
    "question": "deny",
    "task": "deny",
}
# Settings that an earlier process left in the home could loosen ours. The lock file keeps OpenCode
# from installing a package, and the stand-in, which comes after the PATH, from downloading ripgrep.
_START = r"""
set -e
config=$XDG_CONFIG_HOME/opencode bin=$XDG_CACHE_HOME/opencode/bin
rm -rf "$config" "$HOME/.opencode" "$bin" "$OPENCODE_DB-wal" "$OPENCODE_DB-shm"
mkdir -p "$config/node_modules" "$bin"
echo '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}' > "$config/package-lock.json"
printf '#!/bin/sh\necho "ripgrep is not installed. Search with the shell." >&2\nexit 127\n' \
    > "$bin/rg"
chmod +x "$bin/rg"
exec "$@"
"""


class OpenCode(Dialect):
    asks_late = True
    takes_instructions = True
    waits_out_outages = True

    def __init__(self) -> None:
        settings = AcpAgent(command=["opencode", "acp"], conversation=[opencode_store.ROWS, _TOLD])
        super().__init__("OpenCode", settings)

    def repository(self, launch: Launch) -> Repository:
        return opencode_repository.read(launch)

    def prepare(
        self, place: Launch | JobSandbox, repository: Repository, tools: Endpoint | None = None
    ) -> tuple[list[str], dict[str, str]]:
        opencode_repository.refuse_unasked_code(place.cwd)
        command, _ = super().prepare(place, repository)
        opencode_store.restore(place.home, place.cwd)
        instructions = place.config.instructions if isinstance(place, Launch) else None
        home.write(place.home, _INSTRUCTIONS, instructions or "")
        result_bytes = place.result_bytes if isinstance(place, Launch) else limits.TOOL_RESULT_BYTES
        given = {
            "notices": tools and tools.url + tool_server.NOTICES,
            "shortened": tools and tools.url + tool_server.SHORTENED,
            "token": tools and tools.token,
            "told": str(place.home / _TOLD),
            "headShare": long_results.HEAD_SHARE,
            "markerRoom": long_results.MARKER_BYTES,
            "most": long_results.agents_cap(result_bytes),
            "marker": long_results.MARKER,
        }
        for name in _PLUGINS:
            source = (files(__package__) / name).read_text("utf-8")
            home.write(place.home, name, f"const given = {json.dumps(given)}\n{source}")
        return ["sh", "-c", _START, "sh", *command], {
            **{f"OPENCODE_{each}": "1" for each in _SWITCHES},
            "HOME": str(place.home),
            "XDG_CONFIG_HOME": str(place.home / ".config"),
            "XDG_CACHE_HOME": str(place.home / ".cache"),
            "OPENCODE_DB": str(place.home / opencode_store.DATABASE),
            "OPENCODE_CONFIG_CONTENT": json.dumps(_config(place, repository)),
            # It serves its whole API on a loopback port, which other sessions may reach.
            "OPENCODE_SERVER_PASSWORD": secrets.token_hex(24),
        }

    def save(self, launch: Launch, session_id: str) -> Spent | None:
        # Its response to a prompt counts only the last of the turn's requests to the model.
        return opencode_store.save(launch.home, session_id)

    def tool(self, call: Call, servers: Iterable[str]) -> ToolUse:
        given = call.raw_input if isinstance(call.raw_input, dict) else {}
        if call.kind == "execute":
            # It adds the folder, and an approval would then not hold on another worker.
            return tool_kinds.tool_use("bash", {key: given[key] for key in given if key != "cwd"})
        return tool_kinds.tool_use(mcp_name(call, servers) or call.first_title, given)

    def succeeded(self, call: Call) -> bool:
        match call.raw_output:
            case {"metadata": {"exit": code}} if code != 0:
                return False
        return call.status == "completed" and call.first_title != "invalid"


def _config(place: Launch | JobSandbox, repository: Repository) -> dict[str, Any]:
    env = place.sandbox.env
    # The variables name a host, as their makers' own programs read them.
    urls = {
        name: {"options": {"baseURL": env[variable].rstrip("/") + path}}
        for name, variable, path in (
            ("anthropic", "ANTHROPIC_BASE_URL", "/v1"),
            ("google", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
        )
        if env.get(variable)
    }
    return {
        "permission": _PERMISSIONS,
        "plugin": [(place.home / name).as_uri() for name in _PLUGINS],
        # With a project's settings off, it looks for none of these.
        "instructions": [*repository.instructions, str(place.home / _INSTRUCTIONS)],
        "skills": {"paths": repository.skills},
        "mcp": repository.servers,
        "provider": urls,
        **({"model": _ANTHROPIC_MODEL} if env.get("ANTHROPIC_API_KEY") else {}),
        # Its makers' hosted models need no key, and would be the default.
        "disabled_providers": [] if env.get("OPENCODE_API_KEY") else ["opencode"],
        # The log gets the whole, and our plugin shortens it for the model.
        "tool_output": {"max_lines": _WHOLE_BYTES, "max_bytes": _WHOLE_BYTES},
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "lsp": False,
        "formatter": False,
        "agent": {"title": {"disable": True}},
        "experimental": {"continue_loop_on_deny": True, "mcp_timeout": limits.RPC_DEADLINE_MS},
    }
