"""Gives a session's agent the access token of its tenant's sign-in."""

from longhaul.runtime.reporter import Reporter
from longhaul.runtime.rpcs import RpcFailed, Rpcs
from longhaul.runtime.sign_ins import CLAUDE_TOKEN
from longhaul_contracts import rpc, work
from longhaul_contracts.errors import Code, Refusal


async def signed_in(reporter: Reporter, rpcs: Rpcs, provider: str) -> dict[str, str]:
    """The variables that give an agent which is about to start its tenant's sign-in."""
    if provider == "codex" and rpcs.serves(rpc.CODEX_AUTH_START.name):
        return {}
    if not (tokens := await reporter.sign_ins.tokens(reporter.session.tenant, provider)):
        return {}
    if provider == "claude":
        return {CLAUDE_TOKEN: tokens.access_token}
    loan = _CodexLoan(reporter, tokens)
    rpcs.answer(rpc.CODEX_AUTH_START, loan.start)
    rpcs.answer(rpc.CODEX_AUTH_REFRESH, loan.refresh)
    return {}


class _CodexLoan:
    def __init__(self, reporter: Reporter, tokens: work.Tokens) -> None:
        self._reporter = reporter
        self._given = tokens

    async def start(self, _: rpc.CodexAuthStart) -> rpc.CodexAuth:
        return await self._fetch(None)

    async def refresh(self, _: rpc.CodexAuthRefresh) -> rpc.CodexAuth:
        return await self._fetch(self._given)

    async def _fetch(self, refused: work.Tokens | None) -> rpc.CodexAuth:
        reporter = self._reporter
        try:
            tokens = await reporter.sign_ins.tokens(reporter.session.tenant, "codex", refused)
        except Refusal as refusal:
            raise RpcFailed(refusal.code, refusal.detail) from None
        if not (tokens and tokens.account_id):
            message = "Codex has been signed out. Run `longhaul agent sign-in codex`."
            raise RpcFailed(Code.MODEL_AUTHENTICATION, message)
        self._given = tokens
        return rpc.CodexAuth(
            access_token=tokens.access_token,
            account_id=tokens.account_id,
            plan_type=tokens.plan_type,
        )
