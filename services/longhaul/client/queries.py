"""Asks the journal's queries, a page at a time."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from nats.aio.client import Client as Nats

from longhaul.transport import request_reply
from longhaul_contracts import memory, reports, requests, subjects
from longhaul_contracts.model import Model

M = TypeVar("M", bound=Model)
P = TypeVar(
    "P", requests.SessionsPage, reports.ApprovalsPage, reports.UsagePage, memory.MemoriesPage
)


@dataclass(frozen=True)
class Queries:
    connection: Nats
    tenant: str
    timeout: float

    async def ask(self, name: str, query: Model, answer: type[M]) -> M:
        subject = subjects.query_subject(self.tenant, name)
        attempt = partial(request_reply.ask, self.connection, subject, query, answer)
        return await request_reply.retry_unavailable(attempt, self.timeout)

    async def pages(self, name: str, query: Model, answer: type[P]) -> AsyncIterator[P]:
        while True:
            yield (page := await self.ask(name, query, answer))
            if not page.cursor:
                return
            query = query.model_copy(update={"cursor": page.cursor})
