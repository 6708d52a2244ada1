"""The errors for a failure of an agent's program or its model, and the backoff after one."""

import random
from collections.abc import Mapping

from longhaul.extensions.agents import AgentError
from longhaul.runtime.secrets.mask import SECRET_CHARS, is_secret
from longhaul_contracts.errors import Code
from longhaul_contracts.model import Failure

QUOTED_CHARS = 1000
_MAX_BACKOFF_SECONDS = 60


def of_program(title: str, what: str, stderr_tail: str = "") -> AgentError:
    message = f"{title} {what}. Send the prompt again; if this repeats, run `longhaul doctor`."
    if tail := stderr_tail.strip()[-QUOTED_CHARS:]:
        message += f" It last wrote: {tail}"
    return AgentError(Code.AGENT_FAILED, message, retryable=True)


def of_model(text: str, *, passing: bool) -> AgentError:
    remedy = "Send the prompt again later." if passing else "Remove the cause, then prompt again."
    message = f"The model failed. {remedy} {text[:QUOTED_CHARS]}"
    return AgentError(Code.MODEL_ERROR, message, retryable=passing)


def is_passing(http_status: object) -> bool:
    return isinstance(http_status, int) and (http_status in (408, 429) or http_status >= 500)


def backoff_seconds(failures: int) -> float:
    """Exponential, with jitter, so that sessions which failed together do not return together."""
    ceiling = min(2.0 ** min(failures - 1, 10), _MAX_BACKOFF_SECONDS)
    return random.uniform(ceiling / 2, ceiling)


def logged(error: AgentError) -> Failure:
    return Failure(code=error.code, message=str(error), retryable=error.retryable)


def redacted(text: str, env: Mapping[str, str]) -> str:
    """For a text that is about to be cut, since half a secret would not be masked later."""
    for name, value in env.items():
        if is_secret(name, value) and len(value) >= SECRET_CHARS:
            text = text.replace(value, f"${{{name}}}")
    return text
