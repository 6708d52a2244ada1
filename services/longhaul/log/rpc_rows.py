"""A reverse call's row: what the log leaves out of it."""

from typing import Literal, Self

from longhaul_contracts import work
from longhaul_contracts.frames import RpcRequest
from longhaul_contracts.model import Model
from longhaul_contracts.subjects import SessionKey

# A product counts from the stream's timestamp, which comes a little after the commit.
_GRACE_MS = 250


class RpcRow(Model):
    request_id: str
    method: str
    # These are set by the change that opens the call.
    deadline_at_ms: int | None = None
    seal_to: str | None = None
    traceparent: str | None = None
    request: str | None = None
    # And these by the one that ends it.
    status: Literal["ok", "error", "cancelled"] | None = None
    result: str | None = None

    @classmethod
    def opened(cls, made: work.RpcMade, now_ms: int, traceparent: str | None) -> Self:
        request = RpcRequest(
            request_id=made.request_id,
            method=made.method,
            deadline_ms=made.deadline_ms,
            body=made.body,
        )
        return cls(
            request_id=made.request_id,
            method=made.method,
            deadline_at_ms=now_ms + made.deadline_ms + _GRACE_MS,
            seal_to=made.seal_to,
            traceparent=traceparent,
            request=request.encode().decode(),
        )


class RpcNews(Model):
    """Tells a broker that the product is owed this call's request, or else its cancel."""

    session: SessionKey
    session_id: str
    row: RpcRow
