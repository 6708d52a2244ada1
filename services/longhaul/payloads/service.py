"""Issues grants on NATS, and honours them over HTTP."""

import contextlib
from collections.abc import AsyncIterator

from nats.aio.msg import Msg
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from longhaul.bus.connection import Bus
from longhaul.httpd import serve_http
from longhaul.payloads.grants import ROUTE, Grants
from longhaul.payloads.store import Store
from longhaul_contracts import parsing, work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.requests import Grant, GrantRequest
from longhaul_contracts.subjects import SessionKey

_HEADERS = {"cache-control": "private, no-store", "x-content-type-options": "nosniff"}
_STATUS: dict[str, int] = {
    Code.UNKNOWN_PAYLOAD: 404,
    Code.PAYLOAD_MISMATCH: 422,
    Code.STORAGE_FAILED: 507,
}


@contextlib.asynccontextmanager
async def serving(bus: Bus) -> AsyncIterator[None]:
    settings = bus.settings
    store = Store(settings.required("payload_store"))
    grants = Grants(await store.grant_key())
    host, _, port = settings.payloads_listen.rpartition(":")
    async with serve_http(_app(store, grants), host, int(port)) as url:

        async def issue(message: Msg) -> Grant:
            request = parsing.parse(GrantRequest, message.data)
            session = SessionKey.in_subject(message.subject)
            ours = work.owns_inbox(message.reply)
            internal_url = settings.payloads_internal_url if ours else None
            return grants.issue(internal_url or settings.payloads_url or url, session, request)

        for tenant in settings.served_tenants:
            await bus.serve(f"longhaul.{tenant}.grant.*", issue, queue="payloads", at_once=1)
        yield


def _app(store: Store, grants: Grants) -> Starlette:
    async def payload(request: Request) -> Response:
        where = request.path_params
        credential = request.headers.get("authorization", "")
        size = grants.check(request.method, ROUTE.format(**where), credential)
        if size is None:
            return _error(403, "The grant is missing, has expired, or is for another request.")
        session = SessionKey(where["tenant"], where["token"])
        try:
            if request.method == "PUT":
                await store.put(session, where["sha256"], size, request.stream())
                return Response(status_code=204, headers=_HEADERS)
            size, chunks = await store.get(session, where["sha256"])
        except Refusal as refusal:
            return _error(_STATUS.get(refusal.code, 503), refusal.detail)
        except ClientDisconnect:
            return _error(400, "The upload was cut off.")
        headers = {**_HEADERS, "content-length": str(size)}
        return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")

    return Starlette(routes=[Route(ROUTE, payload, methods=["GET", "PUT"])])


def _error(status: int, message: str) -> Response:
    return JSONResponse({"message": message}, status, _HEADERS)
