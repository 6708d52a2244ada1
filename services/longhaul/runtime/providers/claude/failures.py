"""Turns what went wrong with Claude Code into a failure that says what to do."""

from collections.abc import Mapping

from longhaul.runtime.masking import SECRET_CHARS, SECRET_NAME
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure

_QUOTED_CHARS = 1000


def of_model(kind: object, status: object, text: str, env: Mapping[str, str]) -> Failure:
    if kind == "authentication_failed" or status == 401:
        cause = (
            "The model refused Claude Code's credentials."
            if env.get("ANTHROPIC_API_KEY") or status
            else "Claude Code has no key for the model."
        )
        remedy = "Set a valid ANTHROPIC_API_KEY where the worker runs, or use the scripted model."
        return Failure(code=Code.MODEL_AUTHENTICATION, message=f"{cause} {remedy}", retryable=False)
    passing = kind in ("rate_limit", "server_error") or (isinstance(status, int) and status >= 500)
    remedy = "Send the prompt again later." if passing else "Remove the cause, then prompt again."
    message = f"The model failed. {remedy} {_redact(text, env)[:_QUOTED_CHARS]}"
    return Failure(code=Code.MODEL_ERROR, message=message, retryable=passing)


def of_program(what: str, words: str, env: Mapping[str, str]) -> Failure:
    message = f"Claude Code {what}. Send the prompt again; if this repeats, run `longhaul doctor`."
    if tail := _redact(words, env).strip()[-_QUOTED_CHARS:]:
        message += f" It last wrote: {tail}"
    return Failure(code=Code.AGENT_FAILED, message=message, retryable=True)


def _redact(text: str, env: Mapping[str, str]) -> str:
    for name, value in env.items():
        if SECRET_NAME.search(name) and len(value) >= SECRET_CHARS:
            text = text.replace(value, f"${{{name}}}")
    return text
