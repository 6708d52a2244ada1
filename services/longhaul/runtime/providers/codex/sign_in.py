"""Gives Codex a ChatGPT token, by reverse calls that the product or a stored sign-in answers."""

from longhaul.extensions.agents import AgentError, Launch
from longhaul.runtime.product.reverse_calls import RpcFailed, Rpcs
from longhaul.runtime.providers.codex.errors import REMEDY
from longhaul.runtime.providers.codex.program import KEY
from longhaul.runtime.providers.jsonrpc import INTERNAL_ERROR, Json, RpcError
from longhaul.runtime.providers.managed import FetchTokens
from longhaul.settings.providers import BuiltIn
from longhaul_contracts import rpc
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.work import Tokens


async def serve_tokens(rpcs: Rpcs, fetch: FetchTokens) -> None:
    """Answers the calls from the tenant's stored sign-in, unless the product serves them."""
    if rpcs.serves(rpc.CODEX_AUTH_START.name) or not (given := await fetch(None)):
        return

    async def answer(refused: Tokens | None) -> rpc.CodexAuth:
        nonlocal given
        try:
            tokens = await fetch(refused)
        except Refusal as refusal:
            raise RpcFailed(refusal.code, refusal.detail) from None
        if not (tokens and tokens.account_id):
            raise RpcFailed(Code.MODEL_AUTHENTICATION, BuiltIn.CODEX.value.signed_out)
        given = tokens
        return rpc.CodexAuth(
            access_token=tokens.access_token,
            account_id=tokens.account_id,
            plan_type=tokens.plan_type,
        )

    rpcs.answer(rpc.CODEX_AUTH_START, lambda _: answer(None))
    rpcs.answer(rpc.CODEX_AUTH_REFRESH, lambda _: answer(given))


async def login(launch: Launch) -> Json | None:
    """The parameters of `account/login/start`, unless there is a key."""
    if launch.sandbox.env.get(KEY):
        return None
    if not launch.product.serves(rpc.CODEX_AUTH_START.name):
        raise AgentError(Code.MODEL_AUTHENTICATION, f"Codex has no key and no sign-in. {REMEDY}")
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


def _tokens(auth: Json) -> Json:
    return {
        "accessToken": auth["accessToken"],
        "chatgptAccountId": auth["accountId"],
        "chatgptPlanType": auth.get("planType"),
    }
