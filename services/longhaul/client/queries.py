"""Sends queries to the journal, and follows the cursor of a paged answer."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import cast

from nats.aio.client import Client as Nats

from longhaul.transport import request_reply
from longhaul_contracts import subjects
from longhaul_contracts.queries import A, Query, R


@dataclass(frozen=True)
class Queries:
    connection: Nats
    tenant: str
    # How many seconds to keep trying while longhaul is unavailable.
    timeout: float

    async def ask(self, query: Query[R, A], request: R) -> A:
        subject = subjects.query_subject(self.tenant, query.name)
        attempt = partial(request_reply.ask, self.connection, subject, request, query.answer)
        return await request_reply.retry_unavailable(attempt, self.timeout)

    async def pages(self, query: Query[R, A], request: R) -> AsyncIterator[A]:
        while True:
            yield (page := await self.ask(query, request))
            if not (cursor := getattr(page, "cursor", None)):
                return
            request = cast(R, request.model_copy(update={"cursor": cursor}))
