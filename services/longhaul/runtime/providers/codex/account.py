"""Gives Codex a ChatGPT sign-in, and says what to do when the model refuses a turn."""

from collections.abc import Mapping

from longhaul.extensions.agents import AgentError, Launch
from longhaul.runtime.providers import failures
from longhaul.runtime.providers.codex.program import KEY
from longhaul.runtime.providers.jsonrpc import INTERNAL_ERROR, Json, RpcError
from longhaul_contracts import rpc
from longhaul_contracts.errors import Code, Refusal

_PASSING = ("rateLimitExceeded", "serverOverloaded", "internalServerError", "flexUnavailable")
# Once its retries are spent, Codex gives these failures no kind of their own.
_CUT_OFF = ("stream disconnected before completion", "request timed out")
_REMEDY = (
    f"Set a valid {KEY} where the worker runs, run `longhaul agent sign-in codex`, "
    f"have the product serve {rpc.CODEX_AUTH_START.name}, or use the scripted model."
)


async def sign_in(launch: Launch) -> Json | None:
    """The parameters of `account/login/start`, unless there is a key."""
    if launch.sandbox.env.get(KEY):
        return None
    if not launch.product.serves(rpc.CODEX_AUTH_START.name):
        raise AgentError(Code.MODEL_AUTHENTICATION, f"Codex has no key and no sign-in. {_REMEDY}")
    try:
        auth = await launch.product.call(rpc.CODEX_AUTH_START.name, {})
    except Refusal as refusal:
        raise unusable(str(refusal)) from None
    return {"type": "chatgptAuthTokens", **_tokens(auth)}


async def refresh(launch: Launch, params: Json) -> Json:
    previous = params.get("previousAccountId")
    body = {"previousAccountId": previous} if previous else {}
    try:
        return _tokens(await launch.product.call(rpc.CODEX_AUTH_REFRESH.name, body))
    except Refusal as refusal:
        raise RpcError(INTERNAL_ERROR, str(refusal)) from None


def unusable(why: str) -> AgentError:
    message = (
        f"{rpc.CODEX_AUTH_START.name} gave Codex no usable sign-in. Sign in again, "
        f"or set {KEY} where the worker runs. {why}"
    )
    return AgentError(Code.MODEL_AUTHENTICATION, message)


def _is_refusal(error: Json) -> bool:
    return error.get("codexErrorInfo") == "unauthorized" or http_status(error) == 401


def failure(error: Json, text: str, env: Mapping[str, str]) -> AgentError:
    """`text` is the error's message, with no secret in it."""
    if _is_refusal(error):
        what = "key" if env.get(KEY) else "sign-in"
        message = f"The model refused Codex's {what}. {_REMEDY}"
        return AgentError(Code.MODEL_AUTHENTICATION, message)
    return failures.of_model(text, passing=is_passing(error))


def is_passing(error: Json) -> bool:
    """A spent quota is not: Codex gives it a kind of its own, and no status."""
    kind, status = error.get("codexErrorInfo"), http_status(error)
    unreachable = not status and (isinstance(kind, dict) or words(error).startswith(_CUT_OFF))
    return kind in _PASSING or unreachable or failures.is_passing(status)


def is_lasting(error: Json) -> bool:
    """Codex retries at any status, even one that will not change."""
    status = http_status(error)
    return _is_refusal(error) or (status >= 400 and not failures.is_passing(status))


def is_overflow(error: Json) -> bool:
    """Codex knows one only if the host tells of it within a stream."""
    known = error.get("codexErrorInfo") == "contextWindowExceeded"
    return known or "context_length_exceeded" in words(error)


def words(error: Json) -> str:
    """While Codex retries, the message only counts its attempts."""
    message = str(error.get("message", ""))
    details = error.get("additionalDetails")
    return str(details) if details and message.startswith("Reconnecting") else message


def http_status(error: Json) -> int:
    kind = error.get("codexErrorInfo")
    details = kind.values() if isinstance(kind, dict) else ()
    return next((each.get("httpStatusCode") or 0 for each in details), 0)


def _tokens(auth: Json) -> Json:
    return {
        "accessToken": auth["accessToken"],
        "chatgptAccountId": auth["accountId"],
        "chatgptPlanType": auth.get("planType"),
    }
