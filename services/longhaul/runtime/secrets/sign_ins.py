"""Fetches a tenant's stored sign-in from the journal, sealed to this worker."""

import asyncio
import hashlib
from functools import partial

from longhaul.bus.connection import Bus
from longhaul.runtime.lease import Lease
from longhaul.settings import Pool, variables
from longhaul.settings.providers import describe
from longhaul.transport.request_reply import ask, retry_unavailable
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal

_POLL_SECONDS = 0.1
# Long enough for another worker's renewal to lapse, and for this one's own to follow it.
_RENEWING_SECONDS = 5 * work.RENEWAL_SECONDS


class SignIns:
    def __init__(self, bus: Bus, lease: Lease) -> None:
        self._nats = bus.nats
        self._lease = lease
        self._settings = bus.settings

    @property
    def pool(self) -> Pool:
        return self._settings.known_pools[self._settings.pool]

    def has_key(self, provider: str) -> bool:
        return bool(variables.keys_of(provider, self.pool.inherited(self._settings.payload_store)))

    async def tokens(
        self, tenant: str, provider: str, refused: work.Tokens | None = None
    ) -> work.Tokens | None:
        """None if the tenant has no sign-in, or if the worker's own key comes before it."""
        if not describe(provider).sign_in or self.has_key(provider):
            return None
        question = work.AskSignIn(
            lease=self._lease.id,
            tenant=tenant,
            provider=provider,
            seal_to=self._lease.recipient.public_key,
            refused=hashlib.sha256(refused.access_token.encode()).hexdigest() if refused else None,
        )
        asking = partial(ask, self._nats, work.SIGN_IN, question, work.SealedSignIn)
        for _ in range(round(_RENEWING_SECONDS / _POLL_SECONDS)):
            if not (answer := await retry_unavailable(asking, None)).renewing:
                return self.unseal(answer.sealed) if answer.sealed else None
            await asyncio.sleep(_POLL_SECONDS)
        raise Refusal(Code.SIGN_IN_FAILED, f"The sign-in of {provider} was not renewed in time.")

    def unseal(self, sealed: str) -> work.Tokens:
        return work.Tokens.model_validate_json(self._lease.recipient.unseal(sealed), extra="ignore")
