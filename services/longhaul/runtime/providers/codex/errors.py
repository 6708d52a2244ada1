"""Classifies the errors that Codex reports from its model, and says what to do about them."""

from collections.abc import Mapping

from longhaul.extensions.agents import AgentError
from longhaul.runtime.providers import failures
from longhaul.runtime.providers.codex.program import KEY
from longhaul.runtime.providers.jsonrpc import Json
from longhaul_contracts import rpc
from longhaul_contracts.errors import Code

_PASSING = ("rateLimitExceeded", "serverOverloaded", "internalServerError", "flexUnavailable")
# Once its retries are spent, Codex gives these failures no kind of their own.
_CUT_OFF = ("stream disconnected before completion", "request timed out")
REMEDY = (
    f"Set a valid {KEY} where the worker runs, run `longhaul agent sign-in codex`, "
    f"have the product serve {rpc.CODEX_AUTH_START.name}, or use the scripted model."
)


def _is_refusal(error: Json) -> bool:
    return error.get("codexErrorInfo") == "unauthorized" or http_status(error) == 401


def failure(error: Json, text: str, env: Mapping[str, str]) -> AgentError:
    """`text` is the error's message, with no secret in it."""
    if _is_refusal(error):
        what = "key" if env.get(KEY) else "sign-in"
        message = f"The model refused Codex's {what}. {REMEDY}"
        return AgentError(Code.MODEL_AUTHENTICATION, message)
    return failures.of_model(text, passing=is_passing(error))


def is_passing(error: Json) -> bool:
    """A spent quota is not: Codex gives it a kind of its own, and no status."""
    kind, status = error.get("codexErrorInfo"), http_status(error)
    unreachable = not status and (isinstance(kind, dict) or message_of(error).startswith(_CUT_OFF))
    return kind in _PASSING or unreachable or failures.is_passing(status)


def is_lasting(error: Json) -> bool:
    """Codex retries at any status, even one that will not change."""
    status = http_status(error)
    return _is_refusal(error) or (status >= 400 and not failures.is_passing(status))


def is_overflow(error: Json) -> bool:
    """Codex knows one only if the host tells of it within a stream."""
    known = error.get("codexErrorInfo") == "contextWindowExceeded"
    return known or "context_length_exceeded" in message_of(error)


def message_of(error: Json) -> str:
    """While Codex retries, the message only counts its attempts."""
    message = str(error.get("message", ""))
    details = error.get("additionalDetails")
    return str(details) if details and message.startswith("Reconnecting") else message


def http_status(error: Json) -> int:
    kind = error.get("codexErrorInfo")
    details = kind.values() if isinstance(kind, dict) else ()
    return next((each.get("httpStatusCode") or 0 for each in details), 0)
