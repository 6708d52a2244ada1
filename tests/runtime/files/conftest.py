"""A product that keeps files on an HTTP server of its own, and answers reverse calls by hand."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import pytest

TOKEN = "granted-token-4711"


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    closed: asyncio.Event


class FileServer:
    """`routes` maps a path to a response's bytes. After one that `stalls`, it never hangs up."""

    token = TOKEN

    def __init__(self):
        self.url = ""
        self.routes, self.stalls, self.received = {}, set(), []

    def serve(self, path, body=b"", status=200, headers=None, length=True):
        headers = {**({"content-length": len(body)} if length else {}), **(headers or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.routes[path] = f"HTTP/1.1 {status} -\r\n{lines}\r\n".encode() + body
        return self.grant(f"{self.url}{path}?signature={TOKEN}")

    def grant(self, url, headers=None):
        headers = headers or {"Authorization": f"Bearer {TOKEN}"}
        return {"url": url, "headers": headers, "expiresAt": "2100-01-01T00:00:00Z"}

    async def on_connection(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, path = first.partition("?")[0].split()[:2]
            headers = {name.lower(): value for name, value in (e.split(": ", 1) for e in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            self.received.append(request := Received(method, path, headers, body, asyncio.Event()))
            writer.write(self.routes[path])
            if path in self.stalls:
                await reader.read()
                request.closed.set()


@contextlib.asynccontextmanager
async def _file_server():
    files = FileServer()
    async with await asyncio.start_server(files.on_connection, "127.0.0.1", 0) as listener:
        files.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield files


@pytest.fixture
async def server():
    async with _file_server() as files:
        yield files


@pytest.fixture
async def elsewhere():
    async with _file_server() as files:
        yield files


@pytest.fixture
async def answers(product):
    """Maps a method to a function of its body. A value that has a `code` is an error."""
    answers = {}

    async def on_request(message):
        if (call := json.loads(message.data))["kind"] == "rpc.request":
            value = answers[call["method"]](call["body"])
            error = {"status": "error", "error": {"message": "No.", "retryable": False, **value}}
            result = error if "code" in value else {"status": "ok", "value": value}
            frame = {"kind": "rpc.response", "requestId": call["requestId"], "result": result}
            subject = f"longhaul.default.reply.{message.subject.split('.')[3]}"
            await product.nats.publish(subject, json.dumps(frame).encode())

    await product.nats.subscribe("longhaul.default.rpc.>", cb=on_request)
    await product.nats.flush()
    return answers
