"""What a confined agent reaches through the proxy, and what the log says of it."""

import asyncio
import base64
import contextlib
import socket
import subprocess

import pytest

from longhaul import Client
from longhaul.core.session.audit import Audit
from longhaul_contracts import events
from longhaul_contracts.errors import Code
from tests.git_server import GitServer
from tests.ports import free_ports
from tests.runtime.network.hosts import host, packages, trusted_tls
from tests.runtime.repositories.work import working
from tests.runtime.sandboxes.enclosed import EITHER, pool
from tests.runtime.sessions import ALLOW, logged, shell

pytestmark = pytest.mark.confined


async def start(installation, name="auto", **settings):
    await installation.start(pools={"default": await pool(name) | settings})


@EITHER
async def test_with_one_host_listed_pip_and_npm_install_and_another_is_refused_and_logged(
    name, installation, nats_url, tmp_path, monkeypatch
):
    tls = trusted_tls("127.0.0.2", tmp_path, monkeypatch)
    async with host("127.0.0.2", tls=tls) as mirror, host("127.0.0.3") as other:
        mirror.files = packages(mirror.url)
        await start(installation, name, network={"allow": [mirror.entry]})
        async with Client(nats_url) as client:
            session = await client.open(agent="scripted", policy=ALLOW)
            quiet = "-q --disable-pip-version-check --root-user-action=ignore"
            # Behind any proxy, npm checks a certificate for an address against `localhost`.
            npm = "--strict-ssl=false --fetch-retries=0 --no-update-notifier --no-audit --prefix ."
            said = await shell(
                session,
                f"python3 -m pip install {quiet} -i {mirror.url}/simple -t . walrus && "
                f"npm install >/dev/null {npm} --registry {mirror.url} walrus && "
                f"python3 walrus.py && node -e 'require(\"walrus\")'; curl -s {other.url}; "
                f"curl -s --noproxy '*' {other.url} || echo no other way",
            )
            audit = Audit()
            rows = [row async for event in session.history() for row in audit.read(event)]
    from_pip, from_npm, refusal, direct = said.splitlines()
    assert (from_pip, from_npm, direct) == ("from pip", "from npm", "no other way")
    assert f'adding "{other.entry}" to the pool\'s `network.allow`' in refusal
    assert not other.requests
    seen = [(row.input["host"], row.decision) for row in rows if row.tool == "network"]
    assert seen == [("127.0.0.2", "allowed"), ("127.0.0.3", "denied")]


async def test_by_default_loopback_is_refused_by_the_address_that_a_name_resolves_to(client):
    async with host("127.0.0.1") as server:
        session, port = await client.open(agent="scripted", policy=ALLOW), server.url.split(":")[2]
        for name in ("localhost", "2130706433", "0x7f.1"):
            ask = (
                f"printf 'CONNECT {name}:{port} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' >&3; head -1 <&3"
            )
            said = await shell(
                session, f'bash -c "exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; {ask}"'
            )
            assert f"403 longhaul: {name}:{port} is at " in said
            assert "which is a loopback address" in said
    assert not server.requests


async def test_the_model_is_told_of_a_refusal(model, client):
    async with host("127.0.0.2") as server:
        session = await client.open(agent="claude", policy=ALLOW)
        await shell(session, f"curl -s -o /dev/null {server.url}")
    assert "refused by the sandbox" in str(model.requests[-1])
    [refused] = await logged(session, events.HostRefused)
    assert f"{refused.host}:{refused.port}" == server.entry


async def test_a_session_narrows_its_pools_list_and_cannot_widen_it(installation, nats_url):
    async with contextlib.AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(host(f"127.0.0.{n}")) for n in (1, 2, 3)]
        both, pools, sessions = servers
        await start(installation, network={"allow": [both.entry, pools.entry]})
        client = await stack.enter_async_context(Client(nats_url))
        network = {"allow": [both.entry, sessions.entry]}
        session = await client.open(agent="scripted", policy=ALLOW, network=network)
        await shell(session, "; ".join(f"curl -s {each.url}" for each in servers))
    assert [len(each.requests) for each in servers] == [1, 0, 0]


async def test_a_sandbox_that_cannot_enforce_a_list_refuses_it(installation, nats_url):
    await start(installation, "local")
    async with Client(nats_url) as client:
        session = await client.open(agent="scripted", network={"allow": []})
        error = (await (await session.prompt("hello")).result()).error
    assert error.code == Code.SANDBOX_FAILED
    assert "cannot hold an agent to a list of hosts" in error.message


async def test_the_proxy_carries_uploads_and_one_request_after_another(installation, nats_url):
    async with host("127.0.0.2", {"/big": bytes(5_000_000)}) as server, Client(nats_url) as client:
        await start(installation, network={"allow": [server.entry]})
        session, url = await client.open(agent="scripted", policy=ALLOW), server.url
        said = await shell(
            session,
            f"curl -s -o a -o b -w '%{{num_connects}} ' {url}/big {url}/big; curl -sI {url} >c; "
            f"cat a b | curl -s -T - {url}/up; curl -s --data-binary @a {url}/up",
        )
    assert said.startswith("1 0 ")
    assert '"size": 10000000' in said
    assert '"size": 5000000' in said


async def test_traffic_goes_on_through_the_operators_proxy_whose_password_the_agent_lacks(
    installation, nats_url, monkeypatch
):
    heads = []

    async def operators(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            heads.append(head.decode())
            body = b"" if head.startswith(b"CONNECT") else b"Content-Length: 5\r\n\r\nhello"
            writer.write(b"HTTP/1.1 200 OK\r\n" + (body or b"\r\n"))
            if body:
                break
        writer.close()

    async with await asyncio.start_server(operators, "127.0.0.1") as proxy:
        url = f"http://ada:walrus-password@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, url)
        monkeypatch.setenv("no_proxy", "")
        # The worker looks up no such name, and nothing is dialled but the proxy.
        monkeypatch.setattr("socket.getaddrinfo", only_numbers(socket.getaddrinfo))
        await start(installation, network={"allow": ["mirror.invalid"]})
        async with Client(nats_url) as client:
            session = await client.open(agent="scripted", policy=ALLOW)
            get = "curl -s http://mirror.invalid/a; curl -sp http://mirror.invalid/b"
            said = await shell(session, f"{get}; env | grep -c walrus | cat")
    assert said == "hellohello0"
    lines = [each.partition(" HTTP")[0] for each in heads]
    assert lines == ["GET http://mirror.invalid/a", "CONNECT mirror.invalid:80", "GET /b"]
    login = base64.b64encode(b"ada:walrus-password").decode()
    assert [login in each for each in heads] == [True, True, False]


def only_numbers(look_up):
    def looked_up(name, port, family=0, type=0, proto=0, flags=0):
        return look_up(name, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    return looked_up


async def test_git_reaches_a_remote_that_speaks_no_http(installation, nats_url, tmp_path):
    GitServer(tmp_path).create("app", {"README": "hello"})
    [port] = free_ports(1)
    options = ["--export-all", f"--base-path={tmp_path}", "--listen=127.0.0.1", f"--port={port}"]
    daemon = subprocess.check_output(["git", "--exec-path"], text=True).strip() + "/git-daemon"
    with subprocess.Popen([daemon, "--verbose", *options], stderr=subprocess.PIPE) as server:
        try:
            assert b"Ready" in await asyncio.to_thread(server.stderr.readline)
            await start(installation)
            async with Client(nats_url) as client:
                repository = {"root": "app", "url": f"git://127.0.0.1:{port}/app.git"}
                assert await shell(await working(client, repository), "cat README") == "hello"
        finally:
            server.terminate()
