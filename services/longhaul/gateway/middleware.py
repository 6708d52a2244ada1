"""Checks each request's host, origin and body before it is routed."""

import asyncio
import re
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longhaul.gateway import problems
from longhaul.settings import Gateway
from longhaul_contracts import limits, parsing
from longhaul_contracts.errors import Code, Refusal

BODY_BYTES = 2 * limits.MIB
HOOKS = "/api/hooks/"

_BODY_SECONDS = 60
_NO_BODY = {"type": "http.request", "body": b"", "more_body": False}
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_PORT = re.compile(r":\d*$")
# These stay escaped while a route is chosen, so that a session's id may hold a slash.
_KEPT = re.compile(r"%(2[5fF])")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; font-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


def origin_of(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc}"


class RequestChecks:
    def __init__(self, app: ASGIApp, settings: Gateway) -> None:
        self._app = app
        own = [settings.url] if settings.url else []
        hosts = [*_LOOPBACK, *settings.hosts, *(urlsplit(each).netloc for each in own)]
        self._hosts = {_PORT.sub("", each.lower()) for each in hosts}
        self._origins = {origin_of(each) for each in (*settings.origins, *own)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope["path"] = unquote(_KEPT.sub(r"%25\1", scope["raw_path"].decode("latin-1")))
        try:
            # A probe comes under whatever address the machine has, and learns nothing.
            if scope["path"] != "/api/health":
                self._check_source(Headers(scope=scope))
            if scope.get("method") in ("POST", "PATCH"):
                receive = _replaying(await _json_body(Request(scope, receive)), receive)
        except (Refusal, ClientDisconnect) as error:
            answer = await problems.handle(Request({"type": "http"}), error)
            await answer(scope, receive, send_safely)
        else:
            await self._app(scope, receive, send_safely)

    def _check_source(self, headers: Headers) -> None:
        """Keeps out another site's pages, also under a name that it has pointed at this machine."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if _PORT.sub("", host) not in self._hosts:
            raise Refusal(Code.FORBIDDEN, "Host: is not this gateway's. Add it to gateway.hosts.")
        if origin and origin.lower() not in (f"http://{host}", f"https://{host}", *self._origins):
            raise Refusal(Code.FORBIDDEN, "Origin: is not allowed. Add it to gateway.origins.")


def check_body(request: Request, media_type: str, most: int) -> None:
    """By its headers, before any of it is read."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != media_type:
        raise Refusal(Code.UNSUPPORTED_MEDIA_TYPE, f"Content-Type: must be {media_type}")
    check_size(int(request.headers.get("content-length", 0)), most)


def check_size(size: int, most: int) -> None:
    if size > most:
        raise Refusal(Code.FRAME_TOO_LARGE, f"body: is over the limit of {most:,} bytes")


async def _json_body(request: Request) -> bytes:
    headers = request.headers
    if headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers:
        return b""
    check_body(request, "application/json", BODY_BYTES)
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                check_size(len(body), BODY_BYTES)
    except TimeoutError:
        raise Refusal(Code.INVALID_REQUEST, f"body: took over {_BODY_SECONDS} s") from None
    if not request.scope["path"].startswith(HOOKS):  # Theirs is quoted, and never parsed.
        parsing.check_values(parsing.load(bytes(body), "body"), Code.INVALID_REQUEST)
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        message = waiting.pop() if waiting else await receive()
        # The end of an empty body has not been read yet, and has been given already.
        return await replay() if message == _NO_BODY else message

    return replay
