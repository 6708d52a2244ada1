"""What in an agent's home no checkpoint keeps, and no disk once the session has left its worker.

The lists hold for every session, since any agent can run another, and a fork may change agents.
Paths are relative to the home, and a file's name may be a pattern.
"""

from pathlib import Path

from longhaul.runtime.system import nofollow

INHERITED = ".longhaul-inherited"

_CREDENTIALS = (
    # The worker's own doing.
    *(INHERITED, ".git-tokens", "mcp-servers.json", ".codex/config.toml"),
    *("opencode-guard.js", "opencode-watch.js"),
    # Sign-ins.
    *(".claude/.credentials.json", ".claude/.claude.json*", ".claude/backups", ".claude.json*"),
    *(".codex/auth.json", ".codex/.credentials.json", ".codex/.env"),
    *(".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json"),
    *(".gemini/*creds.json", ".gemini/*credentials.json", ".gemini/*tokens*.json", ".gemini/.env"),
    ".qwen/oauth_creds.json",
    *(".git-credentials", ".config/git/credentials"),
    # Copies of the environment.
    *(".claude/shell-snapshots", ".claude/session-env", ".codex/shell_snapshots"),
)
# One process's logs and locks, and what the next makes anew. A database that is ahead of the
# restored conversation, or names the folders of a fork's parent, would mislead its agent.
_SCRATCH = (
    *(".gitconfig-longhaul", "claude-instructions.md", "opencode-instructions.md"),
    *(".claude/sessions", ".claude/debug", ".claude/telemetry", ".claude/statsig"),
    *(".codex/*.sqlite*", ".codex/log", ".codex/tmp", ".codex/.tmp", ".codex/thread-writer-locks"),
    *(".codex/skills/.system", ".longhaul/skills"),
    *("opencode.db*", ".local/share/opencode/log", ".local/state/opencode/locks"),
)
PATHS = (*_CREDENTIALS, *_SCRATCH)

GITCONFIG = ".gitconfig"
_WORKERS_GITCONFIG = b'[include]\n\tpath = ".gitconfig-longhaul"\n'


def has_own_gitconfig(home: Path) -> bool:
    """The worker writes one into every home. Saving that would cost an empty session a pack."""
    found = nofollow.read(home, home / GITCONFIG, len(_WORKERS_GITCONFIG) + 1)
    return found not in (None, _WORKERS_GITCONFIG)


def remove_from(home: Path) -> None:
    """It blocks, and follows no link."""
    nofollow.remove_from(home, PATHS)
