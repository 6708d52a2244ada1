"""Chooses the token that git gets for a URL: the bootstrap's, or one that the product issues."""

import asyncio
import base64
import time
from collections import deque
from dataclasses import dataclass, field

from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.network.rules import Target
from longhaul.runtime.product.reverse_calls import RpcFailed, Rpcs
from longhaul.runtime.repositories.remotes import Remotes
from longhaul.runtime.secrets.credentials import Credentials, is_fresh
from longhaul_contracts import rpc
from longhaul_contracts.model import epoch_ms

_USERNAME = "x-access-token"
_REMEMBERED_URLS = 64


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)


class Tokens:
    def __init__(
        self,
        journal: JournalClient,
        rpcs: Rpcs,
        credentials: Credentials,
        remotes: Remotes,
        egress: Egress,
    ) -> None:
        self._egress = egress
        self.can_issue = rpcs.serves(rpc.ISSUE_TOKEN.name)
        # Git hears neither of these; they let our own commands try again, and say why they failed.
        self.rejections = 0
        self.problem: str | None = None
        self._journal = journal
        self._rpcs = rpcs
        self._credentials = credentials
        self._remotes = remotes
        self._issued: dict[str, rpc.IssuedToken] = {}
        # URLs that refused the gitToken, each with the version of the credentials that held it.
        self._refused: deque[tuple[str, int]] = deque(maxlen=_REMEMBERED_URLS)
        self._asking = asyncio.Lock()

    async def login(self, url: str, username: str | None) -> Login | None:
        async with self._asking:
            token = await self._supplied(url) or await self._issue(url)
        if not token:
            return None
        login = Login(token.username or username or _USERNAME, token.token)
        basic = f"{login.username}:{login.password}".encode(errors="replace")
        self._journal.mask.add(base64.b64encode(basic).decode())
        return Login(login.username, self._egress.conceal_token(url, login.password))

    async def may_be_for(self, target: Target) -> bool:
        if self.can_issue:
            return True
        if not (await self._credentials.supplied()).git_token:
            return False
        return any(
            [await self._remotes.has_origin_of(f"{e}://{target}") for e in ("https", "http")]
        )

    async def reject(self, url: str, password: str) -> None:
        self.rejections += 1
        password = self._egress.secrets.value_of(password)
        if url in self._issued and self._issued[url].token == password:
            del self._issued[url]
        supplied = (await self._credentials.supplied()).git_token
        # With no other to turn to, it is offered again: the refusal may have been a slip.
        if self.can_issue and supplied and supplied.token == password:
            self._refused.append((url, self._journal.orders.latest.credentials_version))

    async def _supplied(self, url: str) -> rpc.IssuedToken | None:
        await self._journal.orders.refresh()
        given = (await self._credentials.supplied()).git_token
        if not given or (url, self._journal.orders.latest.credentials_version) in self._refused:
            return None
        if given.expires_at and epoch_ms(given.expires_at) / 1000 <= time.time():
            self.problem = "The bootstrap's gitToken has expired. Reconnect with a new one."
            return None
        if self.can_issue and not is_fresh(given.expires_at):
            return None
        is_own = await self._remotes.has_origin_of(url)
        return rpc.IssuedToken(token=given.token) if is_own else None

    async def _issue(self, url: str) -> rpc.IssuedToken | None:
        if not self.can_issue:
            self.problem = self.problem or "Send a gitToken, or serve git.issue-token."
            return None
        self.problem = None
        token = self._issued.pop(url, None)
        if not (token and is_fresh(token.expires_at)):
            try:
                token = await self._rpcs.call(rpc.ISSUE_TOKEN, rpc.TokenRequest(url=url))
            except RpcFailed as error:
                self.problem = f"The product did not issue a token: {error}"
                return None
        self._issued[url] = token
        if len(self._issued) > _REMEMBERED_URLS:
            del self._issued[next(iter(self._issued))]
        return token
