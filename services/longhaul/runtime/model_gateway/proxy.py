"""Passes an agent's requests to its model's host, with the real key in place of a placeholder."""

import asyncio
import contextlib
import hmac
import logging
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from longhaul.runtime.model_gateway import clouds
from longhaul.runtime.model_gateway.vendors import Vendor
from longhaul.runtime.network import certificates
from longhaul.runtime.network.secrets import Redactor
from longhaul_contracts.limits import MIB

REQUEST_BYTES = 64 * MIB
# Holds the placeholder for a cloud that the gateway authorises by the worker's identity.
CLOUD_HEADER = "x-longhaul-placeholder"

_CONNECTIONS = 64
# The most that one session's requests may hold in memory, to be signed.
_HELD_BYTES = 2 * REQUEST_BYTES
_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 600
_KEY_HEADERS = {"x-api-key": "", "api-key": "", "x-goog-api-key": "", "authorization": "Bearer "}
# A list, since the host may itself be a proxy that takes its target from some header.
_PASSED_UP = re.compile(
    rb"accept|content-(type|length|encoding)|user-agent|idempotency-key|originator|x-app"
    rb"|(session|thread|conversation|x-client-request)[-_]id|x-goog-api-client"
    rb"|(anthropic|openai|x-(amzn-bedrock|anthropic|claude|codex|openai|stainless))-.+"
)
_NOT_PASSED_DOWN = re.compile(
    rb"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.+|alt-svc|set-cookie"
    rb"|content-(length|encoding)|date|server"
)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Key:
    vendor: Vendor
    placeholder: str = field(repr=False)
    # Empty if the worker's identity in the vendor's cloud stands in its place.
    real: str = field(default="", repr=False)


class _Refused(Exception):
    """With a status and a message."""


def new_client() -> httpx.AsyncClient:
    """It follows no redirect, and takes proxies and CAs from the worker's variables. It blocks."""
    timeout = httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS)
    return httpx.AsyncClient(
        verify=certificates.model_context(),
        timeout=timeout,
        limits=httpx.Limits(max_connections=_CONNECTIONS),
        mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
    )


class Proxy:
    def __init__(self, client: httpx.AsyncClient, valid: Sequence[Key]) -> None:
        self._client = client
        self._valid = valid
        self._held: dict[Request, int] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        uploaded = asyncio.Event()

        async def hang_up() -> None:
            await uploaded.wait()
            while (await receive())["type"] != "http.disconnect":
                pass
            answering.cancel()  # The model would go on writing, and charging, for nobody.

        request = Request(scope, receive)
        async with asyncio.TaskGroup() as tasks:
            answering = tasks.create_task(self._answer(request, uploaded, send))
            watching = tasks.create_task(hang_up())
            answering.add_done_callback(lambda _: watching.cancel())
            answering.add_done_callback(lambda _: self._held.pop(request, None))

    async def _answer(self, request: Request, uploaded: asyncio.Event, send: Send) -> None:
        try:
            response, stand_ins = await self._ask(request, uploaded)
        except ClientDisconnect:
            return
        except _Refused as refused:
            status, message = refused.args
            error = {"type": "gateway_error", "message": f"longhaul's model gateway: {message}"}
            refusal = JSONResponse({"type": "error", "error": error}, status)
            await refusal(request.scope, request.receive, send)
            return
        async with contextlib.aclosing(response):
            try:
                await _pass_down(response, stand_ins, send)
            except httpx.HTTPError as error:
                # An unfinished response closes the connection, so the agent sees it break too.
                _logger.warning("A model's answer broke off with %s.", type(error).__name__)

    async def _ask(
        self, request: Request, uploaded: asyncio.Event
    ) -> tuple[httpx.Response, dict[str, str]]:
        """Also gives what is to stand for each secret in the answer."""
        name, slash, rest = request.scope["path"].removeprefix("/").partition("/")
        if not (keys := self._presented(request, name)):
            raise _Refused(401, "This is not a key of this session's for this model.")
        vendor, path = next(iter(keys.values())).vendor, slash + rest
        if request.method not in ("GET", "POST") or not vendor.paths.fullmatch(path):
            raise _Refused(403, "Only requests to the model are passed on.")
        headers = [(n, value) for n, value in request.headers.raw if _PASSED_UP.fullmatch(n)]
        if is_chunked := "transfer-encoding" in request.headers:
            headers = [each for each in headers if each[0] != b"content-length"]
        own = vendor.headers
        headers = [*(each for each in headers if each[0] not in own), *own.items()]
        headers += [
            (n.encode(), (_KEY_HEADERS[n] + key.real).encode())
            for n, key in keys.items()
            if key.real and n.encode() not in own
        ]
        headers.append((b"accept-encoding", b"identity"))
        if not (has_body := is_chunked or "content-length" in request.headers):
            uploaded.set()
        try:
            url = httpx.URL(vendor.url_for(path))
            query = [each for each in request.query_params.multi_items() if each[0] != "key"]
            if vendor.name == "bedrock":  # The slash in an ARN stays escaped.
                model, _, action = path.removeprefix("/model/").rpartition("/")
                path = f"/model/{quote(model, safe=':')}/{action}"
            url = url.copy_with(path=url.path.rstrip("/") + path)
            url = url.copy_with(params=[*query, *url.params.multi_items()])
            stream = _bounded(request, uploaded) if has_body else None
            stand_ins = {each.real: each.placeholder for each in keys.values()}
            cloud = vendor.cloud if CLOUD_HEADER in keys else None
            is_signed = cloud and vendor.name == "bedrock"  # A signature covers the body.
            body = await self._whole(request, stream) if stream and is_signed else stream
            asked = httpx.Request(request.method, url, headers=headers, content=body)
            if cloud:
                asked.headers.update(added := await clouds.authorisation(cloud, asked))
                tokens = (added.get(n, "") for n in ("authorization", "x-amz-security-token"))
                stand_ins |= {each.removeprefix("Bearer "): "***" for each in tokens}
            response = await self._client.send(asked, stream=True)
            if cloud and response.status_code in (401, 403):
                clouds.forget()
            return response, stand_ins
        except clouds.NoCredentials as error:
            _logger.warning("%s", error)
            # At 401 or 403 an agent's program puts advice of its own in place of the cause.
            raise _Refused(424, str(error)) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Its text may quote a header, and so the key.
            message = (
                f"The model's host did not answer ({type(error).__name__}). Check the worker's "
                f"network, its key and its {vendor.url_variable}."
            )
            _logger.warning("%s", message)
            status = 504 if isinstance(error, httpx.TimeoutException) else 502
            raise _Refused(status, message) from None

    async def _whole(self, request: Request, stream: AsyncIterator[bytes]) -> bytes:
        chunks = []
        async for chunk in stream:
            chunks.append(chunk)
            self._held[request] = self._held.get(request, 0) + len(chunk)
            if sum(self._held.values()) > _HELD_BYTES:
                raise _Refused(429, f"The open requests are over {_HELD_BYTES // MIB} MiB in all.")
        return b"".join(chunks)

    def _presented(self, request: Request, vendor: str) -> dict[str, Key]:
        """The keys whose placeholders the request holds, by the header that each belongs in."""
        given = {"x-goog-api-key": request.query_params.get("key", ""), **request.headers}
        return {
            name: key
            for key in self._valid
            for name in (_KEY_HEADERS if key.real else [CLOUD_HEADER])
            if key.vendor.name == vendor
            and hmac.compare_digest(
                given.get(name, "").rpartition(" ")[2].encode(), key.placeholder.encode()
            )
        }


async def _bounded(request: Request, uploaded: asyncio.Event) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > REQUEST_BYTES:
            raise _Refused(413, f"The request is over {REQUEST_BYTES // MIB} MiB.")
        yield chunk
    uploaded.set()


async def _pass_down(response: httpx.Response, stand_ins: Mapping[str, str], send: Send) -> None:
    redactor = Redactor({a.encode(): b.encode() for a, b in stand_ins.items()}, response.is_success)
    headers = [(name.lower(), redactor.whole(value)) for name, value in response.headers.raw]
    headers = [each for each in headers if not _NOT_PASSED_DOWN.fullmatch(each[0])]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    async for chunk in response.aiter_bytes():
        await send({"type": "http.response.body", "body": redactor.part(chunk), "more_body": True})
    await send({"type": "http.response.body", "body": redactor.end()})
