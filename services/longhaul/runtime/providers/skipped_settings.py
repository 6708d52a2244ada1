"""Builds the notices for a repository's settings that an agent is not given."""

from collections.abc import Sequence

from longhaul.runtime.providers.failures import QUOTED_CHARS
from longhaul.runtime.reports import sanitize
from longhaul_contracts.events import SettingsSkipped

_KEYS = 100
_KEY_CHARS = 200
_UNTRUSTED = (
    "These can run commands, so they need trust. Set the pool's `trust`, or pass --trust, if you "
    "trust the repository."
)
_UNUSED = "A repository cannot set these, or allow a call. Use the session's `agent` and policy."


def notice(path: str, message: str, keys: Sequence[str] = ()) -> SettingsSkipped:
    shown = [sanitize.text(each[:_KEY_CHARS]) for each in keys[:_KEYS]]
    message = sanitize.text(message[:QUOTED_CHARS])
    return SettingsSkipped(path=sanitize.text(path), keys=shown, message=message)


def unreadable(path: str, why: str) -> SettingsSkipped:
    return notice(path, f"It cannot be used, and is left out until it is mended: {why}")


def keys(path: str, unused: Sequence[str], untrusted: Sequence[str]) -> list[SettingsSkipped]:
    groups = (unused, _UNUSED), (untrusted, _UNTRUSTED)
    return [notice(path, message, left_out) for left_out, message in groups if left_out]
