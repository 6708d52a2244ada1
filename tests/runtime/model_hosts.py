"""Mocks of what stands between an agent and its model: a forward proxy, and the clouds' APIs."""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

# No server listens here. The proxy alone takes it for 127.0.0.1.
BEHIND_PROXY = "127.0.0.2"


class Front:
    """Takes a request as any vendor's host would, and has the scripted model answer it."""

    def __init__(self, model_url):
        self._model_url = model_url
        # Each request for a reply: its path as it was sent, its headers and its body.
        self.seen = []
        # A test may replace it, to give an answer of its own to a request and its body.
        self.intercept = lambda request, body: None

    async def __call__(self, scope, receive, send):
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request):
        path = request.scope["raw_path"].decode()
        if own := self.intercept(request, await request.body()):
            return own
        endings = ("/messages", "/responses", "awPredict", "/invoke", "-response-stream")
        if not path.endswith(endings):
            return JSONResponse({}, 404)
        body = await request.json()
        self.seen.append((path, request.headers, body))
        on_bedrock = path.endswith("-response-stream")
        plain = {"model": "claude-sonnet-4-6", "stream": on_bedrock, **body}
        for name in ("anthropic_version", "anthropic_beta"):
            plain.pop(name, None)
        api = "responses" if path.endswith("/responses") else "messages"
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            answer = await client.post(f"{self._model_url}/v1/{api}", json=plain, timeout=60)
        if on_bedrock and answer.is_success:
            events = (line[5:] for line in answer.content.splitlines() if line[:5] == b"data:")
            kind = "application/vnd.amazon.eventstream"
            return Response(b"".join(map(_amazon_event, events)), media_type=kind)
        return Response(answer.content, answer.status_code, None, answer.headers["content-type"])


def is_signed(request, body, key_id, secret):
    """Checks SigV4 for Bedrock in eu-west-1, from AWS's description and with none of its code."""
    scope = r"(\d{8}/eu-west-1/bedrock/aws4_request)"
    form = rf"AWS4-HMAC-SHA256 Credential={key_id}/{scope}, ?SignedHeaders=(\S+), ?Signature=(\w+)"
    if not (found := re.fullmatch(form, request.headers.get("authorization", ""))):
        return False
    scope, names, signature = found.groups()
    canonical = [
        request.method,
        quote(request.scope["raw_path"]),
        request.url.query,
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return "host" in names.split(";") and key.hex() == signature


def _amazon_event(data):
    named = {b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in {**named, b":message-type": b"event"}.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    for part in (headers + payload, b""):
        message += struct.pack(">I", zlib.crc32(message)) + part
    return message


class ForwardProxy:
    """Tunnels to `BEHIND_PROXY` for whoever has the login, and refuses all else."""

    def __init__(self, login):
        self._login = base64.b64encode(login.encode())
        self.asked, self.tunnels = [], 0

    @contextlib.asynccontextmanager
    async def serving(self):
        tasks = []
        server = await asyncio.start_server(
            lambda *streams: tasks.append(asyncio.create_task(self._serve(*streams))), "127.0.0.1"
        )
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        with contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            self.asked.append(target := head.split()[1].decode())
            host, _, port = target.rpartition(":")
            if host != BEHIND_PROXY or self._login not in head:
                writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
                return
            answers, requests = await asyncio.open_connection("127.0.0.1", int(port))
            self.tunnels += 1
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
