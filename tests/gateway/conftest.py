import contextlib
import json

import httpx
import pytest

from longhaul import Client
from longhaul.client import tokens
from tests.ports import free_ports


class Gateway:
    """A gateway that can be restarted on its port, and a client of it with every scope."""

    def __init__(self, installation, client, http):
        self.client, self.http, self.url = client, http, str(http.base_url)
        self._installation, self._services = installation, None

    async def start(self, settings=None, **own):
        await self.stop()
        own = {"listen": self.url.removeprefix("http://"), **own}
        self._services = await self._installation.start("gateway", gateway=own, **settings or {})
        return self

    async def stop(self):
        if self._services:
            await self._services.stop()

    async def call(self, method, path, body=None, status=None, **options):
        answer = await self.http.request(method, f"/api/{path}", json=body, **options)
        assert answer.status_code == status if status else answer.is_success, answer.text
        if answer.is_error:
            assert answer.headers["content-type"] == "application/problem+json"
        return answer.json()

    async def open(self, session_id="s", **body):
        body = {"sessionId": session_id, "agent": "scripted", **body}
        return await self.call("POST", "sessions", body, 201)

    async def chat(self, *steps, session_id="s"):
        body = {"sessionId": session_id, "message": json.dumps(steps)}
        return await self.call("POST", "chat", body)

    async def events(self, path="sessions/s/events", method="GET", **options):
        """Each server-sent event, as its id and its frame."""
        async with self.http.stream(method, f"/api/{path}", **options) as answer:
            assert answer.headers["content-type"].startswith("text/event-stream")
            rest = b""
            async for chunk in answer.aiter_raw():
                *blocks, rest = (rest + chunk).split(b"\n\n")
                for block in blocks:
                    fields = dict(line.split(b": ", 1) for line in block.split(b"\n"))
                    if b"data" in fields:
                        yield int(fields.get(b"id", 0)), json.loads(fields[b"data"])


def bearing(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture
async def stopped(installation, nats_url):
    served = {"tenants": ["default", "other"], "pools": {"listing": {}}}
    await installation.start("binder", "journal", "rpc", "payloads", **served)
    worker = await installation.start("runtime")
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(nats_url))
        token = await tokens.create(client, "ada", ["read", "write", "approve"])
        url = f"http://127.0.0.1:{free_ports(1)[0]}"
        http = httpx.AsyncClient(base_url=url, headers=bearing(token), timeout=60, trust_env=False)
        gateway = Gateway(installation, client, await stack.enter_async_context(http))
        gateway.token, gateway.worker = token, worker
        yield gateway


@pytest.fixture
async def gateway(stopped):
    return await stopped.start()
