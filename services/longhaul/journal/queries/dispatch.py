"""Answers replay and queries from Postgres."""

from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from longhaul.bus.connection import Bus, Encoded
from longhaul.journal import chunks, memory, operator_rules
from longhaul.journal.queries import edges, overviews, sessions, tokens, transcripts
from longhaul.log import quarantine, reader
from longhaul.log.database import Database
from longhaul.retention import deletion
from longhaul_contracts import limits, management, parsing, reports, requests, subjects, work
from longhaul_contracts.chunks import FIND_QUERY, Ids
from longhaul_contracts.edges import QUERIES as EDGE_QUERIES
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.memory import QUERIES as MEMORY_QUERIES
from longhaul_contracts.model import Model
from longhaul_contracts.subjects import SessionKey
from longhaul_contracts.tokens import QUERIES as TOKEN_QUERIES
from longhaul_contracts.transcripts import TranscriptQuery

# Headers count towards NATS's `max_payload`, and so does what surrounds the list.
_ENVELOPE_BYTES = 4 * limits.KIB
_WORKERS = 1000


class Reads:
    def __init__(self, bus: Bus, db: Database, on_deletion: Callable[[], None]) -> None:
        self._on_deletion = on_deletion
        self._bus = bus
        self._db = db

    @property
    def _max_bytes(self) -> int:
        return min(self._bus.nats.max_payload, limits.MIB) - _ENVELOPE_BYTES

    async def replay(self, message: Msg) -> Encoded:
        request = parsing.parse(requests.Replay, message.data)
        key = SessionKey.in_subject(message.subject)
        return _reply(await self._page(key, request))

    async def read_for_worker(self, message: Msg) -> Encoded:
        request = work.Read.model_validate_json(message.data, extra="ignore")
        with quarantine.fencing():
            page = await self._page(request.session, request)
        reader.check_held(page, request.lease)
        return _reply(page)

    async def _page(self, key: SessionKey, request: requests.Replay | work.Read) -> reader.Replayed:
        return await reader.replay(self._db, key, request.after, request.limit, self._max_bytes)

    async def query(self, message: Msg) -> Model | Encoded:
        _, tenant, _, name = message.subject.split(".")
        if name in EDGE_QUERIES:
            return await edges.answer(self._db, tenant, name, message.data, self._max_bytes)
        if name == FIND_QUERY:
            return await chunks.find(self._db, tenant, parsing.parse(Ids, message.data).ids)
        if name not in requests.QUERIES:
            detail = f"subject: the queries are {', '.join(requests.QUERIES)}"
            raise Refusal(Code.UNKNOWN_QUERY, detail)
        query = parsing.parse(requests.QUERIES[name][0], message.data or b"{}")
        if name in TOKEN_QUERIES:
            return await tokens.answer(self._db, tenant, name, query)
        if name in MEMORY_QUERIES:
            return await memory.answer(self._db, tenant, query)
        if name in management.QUERIES:
            from longhaul.journal.queries.management import answer

            return await answer(self._bus, self._db, tenant, name, query)

        def find(session_id: str) -> Awaitable[reader.Session]:
            return reader.find(self._db, SessionKey.of(tenant, session_id))

        db, max_bytes = self._db, self._max_bytes
        match query:
            case requests.DeleteSession():
                key = SessionKey.of(tenant, query.session_id)
                progress = await deletion.delete(db, key, bool(query.force))
                self._on_deletion()
                return progress
            case requests.SessionQuery() if name == "session-deletion":
                return await deletion.progress(db, SessionKey.of(tenant, query.session_id))
            case requests.SessionQuery():
                return await sessions.summary(db, await find(query.session_id))
            case requests.SessionsQuery():
                return await sessions.sessions(db, tenant, query, max_bytes)
            case requests.QueueQuery():
                return await sessions.queue(db, await find(query.session_id), max_bytes)
            case requests.TasksQuery():
                return await sessions.tasks(db, await find(query.session_id))
            case TranscriptQuery():
                session = await find(query.session_id)
                return await transcripts.page(db, session, query, max_bytes), None
            case reports.ApprovalsQuery():
                return await overviews.approvals(db, tenant, query, max_bytes)
            case reports.UsageQuery():
                return await overviews.usage(db, tenant, query, max_bytes)
            case requests.RulesQuery():
                return operator_rules.of(self._bus.settings, tenant)
            case _:
                return await self._workers(tenant)

    async def _workers(self, tenant: str) -> requests.WorkersPage:
        rows = await self._db.run("leases.workers", {"tenant": tenant, "limit": _WORKERS})
        return requests.WorkersPage(
            workers=[
                requests.WorkerSummary(name=name, pool=pool, slots=slots, sessions=sessions)
                for name, pool, slots, sessions in rows
            ]
        )


def _reply(page: reader.Replayed) -> Encoded:
    headers = {subjects.TRACE_HEADER: page.traceparent} if page.traceparent else None
    return b'{"events":[%b],"head":%d}' % (page.frames or b"", page.head), headers
