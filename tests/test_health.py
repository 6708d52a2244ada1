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
from tests.product import bootstrap, command, prompt

ALIVE = 200, {"status": "ok"}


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

    caplog.set_level("INFO", "longhaul.observability.health")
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
        lost = {"from": ["nats"]}
        with proxy.stalled():
            await proxy.cut()
            assert await eventually(lambda: health("disconnected")) == (503, facts | lost)
            assert await asyncio.to_thread(get, url.replace("/health", "/live")) == ALIVE
        assert await eventually(lambda: health("ok")) == (200, facts)
        await worker.stop()


async def started(installation, caplog, *names, **settings):
    """Gives a function that asks the new process for a path."""
    caplog.clear()
    caplog.set_level("INFO", "longhaul.observability.health")
    await installation.start(*names, health_listen="127.0.0.1:0", **settings)
    url = re.search(r"(http://\S+)/health", caplog.text)[1]

    async def ask(path, until=None):
        async def asked():
            code, body = await asyncio.to_thread(get, url + path)
            return (not until or until(code, body)) and (code, body)

        return await eventually(asked)

    return ask


async def test_a_pools_demand_is_its_queued_and_attached_sessions(installation, product, caplog):
    await installation.start("payloads")
    binder = await started(installation, caplog, "binder")
    for session in "ab":
        await product.bind(session)
        await product.send(command("p1", prompt([{"sleep": 600}])), session)
    journal = await started(installation, caplog, "journal")
    _, figures = await journal("/pools/default", lambda code, _: code == 200)
    assert figures == {"queued": 2, "attached": 0, "demand": 2}
    await installation.start("runtime", slots=1, drain_seconds=0.01)
    _, figures = await journal("/pools/default", lambda _, body: body["attached"])
    assert figures == {"queued": 1, "attached": 1, "demand": 2}
    unknown = 404, {"error": "There is no such pool. There are: default."}
    assert await journal("/pools/nope") == unknown
    assert (await binder("/pools/default"))[0] == 404
    await installation.stop()


@pytest.mark.parametrize("cut", [pytest.param(True, marks=pytest.mark.slow), False])
async def test_readiness_follows_a_postgres_that_hangs_and_liveness_does_not(
    installation, postgres_url, caplog, cut
):
    async with Proxy(postgres_url) as proxy:
        journal = await started(installation, caplog, "journal", postgres_url=proxy.url)
        payloads = await started(installation, caplog, "payloads", postgres_url=proxy.url)
        assert (await journal("/health"))[0] == 200
        await journal("/pools/default", lambda code, _: code == 200)
        with proxy.stalled():
            if cut:
                await proxy.cut()
            _, body = await journal("/health", lambda code, _: code == 503)
            assert (body["status"], body["from"]) == ("disconnected", ["postgres"])
            assert await journal("/live") == ALIVE
            assert await journal("/pools/default") == (503, {"error": "Postgres does not answer."})
            assert (await payloads("/health"))[0] == 200
        await journal("/health", lambda code, _: code == 200)
        await journal("/pools/default", lambda code, _: code == 200)
        await installation.stop()


async def test_a_port_in_use_names_the_setting(installation):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="health_"):
        await installation.start("binder", health_listen=f"127.0.0.1:{taken.getsockname()[1]}")
