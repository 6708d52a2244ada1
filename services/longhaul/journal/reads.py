"""Answers replay and queries from Postgres."""

from nats.aio.msg import Msg

from longhaul.bus.connection import Bus, Encoded
from longhaul.core import views
from longhaul.log import reader
from longhaul.log.database import Database
from longhaul_contracts import limits, parsing, requests, subjects, work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Model
from longhaul_contracts.subjects import SessionKey

# Headers count towards NATS's `max_payload`, and so does what surrounds the list.
_ENVELOPE_BYTES = 4 * limits.KIB
_WORKERS = 1000


class Reads:
    def __init__(self, bus: Bus, db: Database) -> None:
        self._bus = bus
        self._db = db

    @property
    def _max_bytes(self) -> int:
        return min(self._bus.nats.max_payload, limits.MIB) - _ENVELOPE_BYTES

    async def replay(self, message: Msg) -> Encoded:
        request = parsing.parse(requests.Replay, message.data)
        session = await reader.find(self._db, SessionKey.in_subject(message.subject))
        return await self._page(session, request.after, request.limit)

    async def read_for_worker(self, message: Msg) -> Encoded:
        request = work.Read.model_validate_json(message.data, extra="ignore")
        session = await reader.held(self._db, request.session, request.lease)
        return await self._page(session, request.after, request.limit)

    async def _page(self, session: reader.Session, after: int, limit: int | None) -> Encoded:
        until = min(session.head, after + (limit or limits.REPLAY_EVENTS))
        records = await reader.page(self._db, session.id, after, until, self._max_bytes)
        frames = b",".join(record.frame for record in records)
        traceparent = records[0].traceparent if records else None
        headers = {subjects.TRACE_HEADER: traceparent} if traceparent else None
        return b'{"events":[%b],"head":%d}' % (frames, session.head), headers

    async def query(self, message: Msg) -> Model:
        _, tenant, _, name = message.subject.split(".")
        if name not in requests.QUERIES:
            detail = f"subject: the queries are {', '.join(requests.QUERIES)}"
            raise Refusal(Code.UNKNOWN_QUERY, detail)
        match query := parsing.parse(requests.QUERIES[name][0], message.data or b"{}"):
            case requests.SessionQuery():
                key = SessionKey.of(tenant, query.session_id)
                return await self._summary(await reader.find(self._db, key))
            case requests.SessionsQuery():
                return await self._sessions(tenant, query)
            case _:
                return await self._workers(tenant)

    async def _summary(self, session: reader.Session) -> requests.SessionSummary:
        state = await reader.state_of(self._db, session.id, session.head, session.snapshot)
        return views.summary(state, session.acked_event_seq)

    async def _sessions(self, tenant: str, query: requests.SessionsQuery) -> requests.SessionsPage:
        limit = query.limit or 50
        values = {
            "tenant": tenant,
            "state": query.state,
            "cursor": query.cursor or limits.SAFE_INTEGER,
            "limit": limit + 1,
        }
        rows = [reader.Session(*row) for row in await self._db.run("read.sessions", values)]
        summaries: list[requests.SessionSummary] = []
        size = 0
        for session in rows[:limit]:
            summary = await self._summary(session)
            if (size := size + len(summary.encode()) + 1) > self._max_bytes:
                break
            summaries.append(summary)
        cursor = rows[len(summaries) - 1].id if len(summaries) < len(rows) else None
        return requests.SessionsPage(sessions=summaries, cursor=cursor)

    async def _workers(self, tenant: str) -> requests.WorkersPage:
        rows = await self._db.run("leases.workers", {"tenant": tenant, "limit": _WORKERS})
        return requests.WorkersPage(
            workers=[
                requests.WorkerSummary(name=name, pool=pool, slots=slots, sessions=sessions)
                for name, pool, slots, sessions in rows
            ]
        )
