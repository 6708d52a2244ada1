"""Gives a session's agent the access token of its tenant's sign-in."""

import math
import time
from collections.abc import Mapping

from longhaul.extensions.agents import AgentError
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.product.reverse_calls import RpcFailed, Rpcs
from longhaul.runtime.secrets.agent_variables import AgentVariables
from longhaul.runtime.secrets.sign_ins import CLAUDE_TOKEN, SignIns
from longhaul.settings import variables
from longhaul_contracts import rpc, work
from longhaul_contracts.errors import Code, Refusal

# For this long after a token was replaced, a refusal is taken to be of a request that had the old
# one. Renewing for it would revoke the new one under every other session.
_IN_FLIGHT_SECONDS = 30


class AgentTokens:
    """Lends one session its tenant's sign-in. It is the `SignIn` that Claude Code is given."""

    def __init__(
        self, journal: JournalClient, rpcs: Rpcs, env: AgentVariables, sign_ins: SignIns
    ) -> None:
        self._journal = journal
        self._rpcs = rpcs
        self._env, self._sign_ins = env, sign_ins
        self._given: work.Tokens | None = None
        self._replaced_at = -math.inf

    async def start(self, provider: str) -> None:
        """For an agent that is about to start."""
        self._given, self._replaced_at = None, -math.inf
        journal, rpcs = self._journal, self._rpcs
        rpcs.filter(rpc.CODEX_AUTH_START, self._concealed)
        rpcs.filter(rpc.CODEX_AUTH_REFRESH, self._concealed)
        if provider == "codex" and rpcs.serves(rpc.CODEX_AUTH_START.name):
            return
        tokens = await self._sign_ins.tokens(journal.session.tenant, provider)
        if provider == "claude":
            self._given = tokens
        elif tokens:
            loan = _CodexTokens(journal, self._sign_ins, tokens)
            rpcs.answer(rpc.CODEX_AUTH_START, loan.start)
            rpcs.answer(rpc.CODEX_AUTH_REFRESH, loan.refresh)

    def _concealed(self, auth: rpc.CodexAuth) -> rpc.CodexAuth:
        is_products = self._rpcs.serves(rpc.CODEX_AUTH_START.name)
        placeholder = self._env.concealed_chatgpt(auth.access_token, is_products)
        return auth.model_copy(update={"access_token": placeholder})

    @property
    def variables(self) -> Mapping[str, str]:
        lent = {CLAUDE_TOKEN: self._given.access_token} if self._given else {}
        return self._env.concealed(lent, "tenant")

    @property
    def is_used(self) -> bool:
        """Whether the agent has the token, and the session has given it no key of its own."""
        env = self._env.current
        keys = {name: env[name] for name in variables.keys_of("claude", env)}
        return bool(keys) and keys == self.variables

    async def renewed(self, *, refused: bool) -> str | None:
        journal, given = self._journal, self._given
        is_stale = time.monotonic() - self._replaced_at < _IN_FLIGHT_SECONDS
        try:
            tokens = await self._sign_ins.tokens(
                journal.session.tenant, "claude", given if refused and not is_stale else None
            )
        except Refusal as refusal:
            if refused:
                raise AgentError(refusal.code, refusal.detail) from None
            return None
        if refused and not tokens:
            message = "Claude Code has been signed out. Run `longhaul agent sign-in claude`."
            raise AgentError(Code.MODEL_AUTHENTICATION, message)
        if not (tokens and given) or tokens.access_token == given.access_token:
            return None
        self._given, self._replaced_at = tokens, time.monotonic()
        return self._env.replace_key(CLAUDE_TOKEN, tokens.access_token, "tenant")


class _CodexTokens:
    def __init__(self, journal: JournalClient, sign_ins: SignIns, tokens: work.Tokens) -> None:
        self._sign_ins = sign_ins
        self._journal = journal
        self._given = tokens

    async def start(self, _: rpc.CodexAuthStart) -> rpc.CodexAuth:
        return await self._fetch(None)

    async def refresh(self, _: rpc.CodexAuthRefresh) -> rpc.CodexAuth:
        return await self._fetch(self._given)

    async def _fetch(self, refused: work.Tokens | None) -> rpc.CodexAuth:
        journal = self._journal
        try:
            tokens = await self._sign_ins.tokens(journal.session.tenant, "codex", refused)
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
