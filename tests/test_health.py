import asyncio
import json
import re
import socket
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest

from longhaul import build
from tests.chaos.proxy import Proxy
from tests.installation import eventually
from tests.product import bootstrap, command


def get(url):
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


async def test_health_follows_the_start_the_binding_and_an_outage(
    installation, product, nats_url, caplog
):
    async def health(status):
        code, body = await asyncio.to_thread(get, url)
        return body.pop("status") == status and (code, body)

    caplog.set_level("INFO", "longhaul.health")
    installation.settings["pools"] = {"boxes": {"dedicated": True}}
    own = {"pool": "boxes", "sandbox_id": "a", "health_listen": "127.0.0.1:0"}
    facts = {**build.facts(), "sandbox": "a"}
    async with Proxy(nats_url) as proxy:
        # A worker is not ready until a journal has given it a lease.
        starting = asyncio.create_task(installation.start("runtime", nats_url=proxy.url, **own))
        url = (await eventually(lambda: re.search(r"http://\S+/health", caplog.text)))[0]
        assert urlsplit(url).hostname == "127.0.0.1"
        assert await health("starting") == (503, facts)
        await installation.start("binder", "journal", "payloads")
        worker = await starting
        assert await health("ok") == (200, facts)

        await product.publish(bootstrap(pool="boxes"), "s", {"Longhaul-Provider-Sandbox-Id": "a"})
        await product.answer()
        await product.send(command("p1"))
        await product.logged("agent.turn.completed")
        facts |= {"tenant": "default", "session": "s"}
        with proxy.stalled():
            await proxy.cut()
            assert await eventually(lambda: health("disconnected")) == (503, facts)
        assert await eventually(lambda: health("ok")) == (200, facts)
        await worker.stop()


async def test_a_port_in_use_names_the_setting(installation):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="health_"):
        await installation.start("binder", health_listen=f"127.0.0.1:{taken.getsockname()[1]}")
