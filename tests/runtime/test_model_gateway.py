"""The model's key stays with the worker. Every host here is a mock on loopback."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import time

import httpx
import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response, StreamingResponse

from longhaul import Client
from longhaul.extensions.agents import AgentError
from longhaul.httpd import serve_http
from longhaul.runtime.model_gateway import proxy
from longhaul.runtime.model_gateway.gateway import ModelGateway
from longhaul.runtime.model_gateway.vendors import VENDORS, in_use
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.sandboxes.local import Deadline, LocalSandbox
from longhaul.scripted import anthropic
from longhaul.settings import Pool
from tests.installation import eventually
from tests.runtime.sandboxes.enclosed import pool
from tests.runtime.sessions import ALLOW, shell

REAL = "sk-real-walrus-0123456789"
OWN = "sk-sessions-own-0123456789"


class Host:
    """A model's host. A test may replace `answer`."""

    def __init__(self):
        self.seen = []

    async def __call__(self, scope, receive, send):
        self.seen.append(request := Request(scope, receive))
        with contextlib.suppress(ClientDisconnect):
            await (await self.answer(request))(scope, receive, send)

    async def answer(self, request):
        return Response(await request.body())


@pytest.fixture
async def host(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or any(name in each.keys for each in VENDORS):
            monkeypatch.delenv(name)
    host = Host()
    async with serve_http(host, "127.0.0.1", 0) as host.url:
        for vendor in VENDORS:
            monkeypatch.setenv(vendor.url_variable, f"{host.url}/{vendor.name}-base/")
        yield host


@pytest.fixture
async def guard(host, tmp_path):
    """Gives an agent's variables. Each `session` has a gateway of its own."""
    gateways, sandbox = {}, LocalSandbox({}, Deadline(time.monotonic()))

    async def guard(session="s", **env):
        egress = Egress(Pool(), "default", None, tmp_path, lambda _, why: why)
        return await gateways.setdefault(session, ModelGateway(egress, Pool().clouds)).guard(
            env, sandbox
        )

    yield guard
    await asyncio.gather(*(each.close() for each in gateways.values()))


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        yield client


def messages(env, key=None):
    headers = {"x-api-key": key or env["ANTHROPIC_API_KEY"]}
    return {"url": f"{env['ANTHROPIC_BASE_URL']}/v1/messages", "headers": headers}


async def test_claude_in_bubblewrap_never_has_the_key(
    host, installation, nats_url, http, tmp_path, monkeypatch, caplog
):
    async def model(request):
        return await anthropic.respond(await request.json())

    host.answer = model
    monkeypatch.setenv("ANTHROPIC_API_KEY", REAL)
    caplog.set_level(logging.INFO)
    confined = await pool("bubblewrap", network=False)
    await installation.start(pools={"default": {**confined, "gateway": True}})
    cited = "${ANTHROPIC_API_KEY}"
    agent = {
        "provider": "claude",
        "env": {"COPY": f"key {cited}", "OPENAI_API_KEY": "${own}"},
        "mcpServers": {"m": {"command": "true", "env": {"COPY": cited}}},
    }
    # The brackets keep the search from finding its own command.
    search = "grep -rlasE 'sk-rea[l]-|sk-session[s]-' /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    remember = 'echo "$ANTHROPIC_BASE_URL $ANTHROPIC_API_KEY" >> seen'
    async with Client(nats_url) as client:
        session = await client.open(agent=agent, policy=ALLOW, credentials={"own": OWN})
        first = f"env > env; {remember}; echo sk-rea''l- > /tmp/decoy; {search} ~ . /tmp; true"
        assert await shell(session, first) == "/tmp/decoy"
        # A restarted agent would have another /tmp.
        assert await shell(session, f"{remember}; ls /tmp/decoy") == "/tmp/decoy"
        assert {each.headers["x-api-key"] for each in host.seen} == {REAL}

        [seen] = (tmp_path / "work").rglob("seen")
        [(url, placeholder)] = {tuple(line.split()) for line in seen.read_text().splitlines()}
        assert f"COPY=key {placeholder}\n" in seen.with_name("env").read_text()
        [servers] = (tmp_path / "work").rglob("mcp-servers.json")
        assert placeholder in servers.read_text()
        log = json.dumps([each.frame async for each in session.history()]) + caplog.text
        files = [each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()]
        for key in (REAL, OWN):
            assert not any(key.encode() in each for each in (log.encode(), *files))

        other = await client.open(agent="scripted", policy=ALLOW)
        await shell(other, "echo $ANTHROPIC_API_KEY > theirs")
        [theirs] = (tmp_path / "work").rglob("theirs")
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
        for key, status in ((placeholder, 200), (theirs.read_text().strip(), 401)):
            answer = await http.post(**messages({"ANTHROPIC_BASE_URL": url}, key), json=body)
            assert answer.status_code == status


async def test_each_key_goes_to_its_own_vendors_host_alone(guard, host, http):
    names = [name for vendor in VENDORS for name in vendor.keys]
    env = await guard(**{name: f"{REAL}-{name}" for name in names}, COPY=f"{REAL}-{names[0]}")
    assert REAL not in str(env)
    claude, openai, gemini = (env[each.url_variable] for each in VENDORS)
    for name, url, header, scheme in [
        ("ANTHROPIC_API_KEY", f"{claude}/v1/messages?beta=true", "x-api-key", ""),
        ("ANTHROPIC_AUTH_TOKEN", f"{claude}/v1/messages/count_tokens", "authorization", "Bearer "),
        ("CLAUDE_CODE_OAUTH_TOKEN", f"{claude}/v1/messages", "authorization", "Bearer "),
        ("OPENAI_API_KEY", f"{openai}/responses", "authorization", "Bearer "),
        ("GEMINI_API_KEY", f"{gemini}/v1beta/models/g-2.5:generateContent", "x-goog-api-key", ""),
    ]:
        answer = await http.post(url, headers={header: scheme + env[name]}, content=name)
        assert answer.text == name
        assert host.seen[-1].headers[header] == f"{scheme}{REAL}-{name}"
        vendor, rest = url.split("/", 4)[3:]
        assert host.seen[-1].url == f"{host.url}/{vendor}-base/{rest}"

    await http.get(f"{gemini}/v1beta/models", params={"key": env["GEMINI_API_KEY"]})
    assert host.seen[-1].url.query == ""
    assert host.seen[-1].headers["x-goog-api-key"] == f"{REAL}-GEMINI_API_KEY"
    crossed = await http.post(f"{openai}/responses", headers=messages(env)["headers"])
    assert (crossed.status_code, len(host.seen)) == (401, 6)


async def test_placeholders_last_between_turns_and_end_with_their_keys(guard, host, http):
    assert await guard(LANG="C") == {"LANG": "C"}
    env = await guard(ANTHROPIC_API_KEY=REAL)
    assert await guard(ANTHROPIC_API_KEY=OWN) == env
    await http.post(**messages(env))
    assert host.seen[-1].headers["x-api-key"] == OWN
    await guard()
    assert (await http.post(**messages(env))).status_code == 401


async def test_an_agent_cannot_steer_the_gateway_to_another_host(guard, host, http):
    other = Host()
    async with serve_http(other, "127.0.0.1", 0) as elsewhere:
        env = await guard(ANTHROPIC_API_KEY=REAL)
        moved = await guard(OPENAI_API_KEY=env["ANTHROPIC_API_KEY"])
        assert "OPENAI_BASE_URL" not in moved

        authority = elsewhere.removeprefix("http://")
        for target in [
            f"{elsewhere}/v1/messages",
            f"/anthropic@{authority}/v1/messages",
            f"/anthropic//{authority}/v1/messages",
            "/anthropic/v1/models/../../admin",
            "/anthropic/v1/models/%2e%2e",
            "/anthropic/v1/models/a%2f..%2f..%2fadmin",
            "/anthropic/v1/organizations/api_keys",
        ]:
            answer = await http.post(**messages(env), extensions={"target": target.encode()})
            assert answer.status_code in (401, 403), target
        assert host.seen == []

        async def redirect(_):
            return RedirectResponse(elsewhere)

        host.answer, request = redirect, messages(env)
        request["headers"] |= {"host": authority, "x-forwarded-host": authority}
        assert (await http.post(**request)).status_code == 307
        assert authority not in host.seen[0].headers.values()
        assert other.seen == []


async def test_it_streams_both_ways_and_hangs_up_when_the_agent_does(guard, host, http):
    heard, ended = asyncio.Event(), asyncio.Event()

    async def upload():
        yield b"first"
        await heard.wait()
        yield b"second"

    async def endless():
        try:
            yield b"data: one\n\n"
            await asyncio.Future()
        finally:
            ended.set()

    async def answer(request):
        async for _ in request.stream():
            heard.set()
        return StreamingResponse(endless())

    host.answer, env = answer, await guard(ANTHROPIC_API_KEY=REAL)
    async with http.stream("POST", **messages(env), content=upload()) as response:
        assert await anext(response.aiter_bytes()) == b"data: one\n\n"
    await eventually(ended.is_set)


async def test_errors_pass_on_without_the_key(guard, host, http, monkeypatch, caplog):
    began = asyncio.Event()

    async def quoting():
        yield f"bad key {REAL[:9]}"
        await began.wait()
        yield f"{REAL[9:]}, sk"

    async def reject(_):
        return StreamingResponse(quoting(), 429, {"retry-after": "7", "x-key": REAL})

    host.answer, env = reject, await guard(ANTHROPIC_API_KEY=REAL)
    async with http.stream("POST", **messages(env)) as response:
        text = ""
        async for part in response.aiter_text():
            text += part
            began.set()
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert text == f"bad key {env['ANTHROPIC_API_KEY']}, sk"
    assert response.headers["x-key"] == env["ANTHROPIC_API_KEY"]

    async def broken():
        yield "half"
        raise ConnectionError

    async def break_off(_):
        return StreamingResponse(broken())

    host.answer = break_off
    with pytest.raises(httpx.RemoteProtocolError):
        await http.post(**messages(env))

    del host.answer
    monkeypatch.setattr(proxy, "REQUEST_BYTES", 10)
    assert (await http.post(**messages(env), content=b"x" * 11)).status_code == 413

    await guard(ANTHROPIC_API_KEY=f"{REAL}\nno header can hold this")
    unsendable = await http.post(**messages(env))
    await guard(ANTHROPIC_API_KEY=REAL)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        unheard = await http.post(**messages(env))
    assert (unsendable.status_code, unheard.status_code) == (502, 502)
    assert "ConnectError" in unheard.text
    assert REAL not in unsendable.text + unheard.text + caplog.text


@pytest.fixture
def clouds(host, monkeypatch, tmp_path):
    """Gives the switches. No library may ask a cloud's metadata service."""
    switches = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_USE_VERTEX": "1"}
    for name in [each for each in os.environ if each.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    env = {
        **switches,
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "ANTHROPIC_BEDROCK_BASE_URL": host.url,
        "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
        "ANTHROPIC_VERTEX_BASE_URL": host.url,
        "ANTHROPIC_VERTEX_PROJECT_ID": "acme",
        "VERTEX_REGION_CLAUDE_HAIKU": "global",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return switches


def placeholders(env):
    return [dict([each.split(": ")]) for each in env["ANTHROPIC_CUSTOM_HEADERS"].splitlines()]


async def test_the_workers_identity_opens_only_its_own_projects_models(clouds, guard, host, http):
    env = await guard(**clouds)
    bedrock, vertex = placeholders(env)
    model = "publishers/anthropic/models/claude@1:streamRawPredict"
    for path, headers, status in [
        (f"acme/locations/us-east5/{model}", vertex, 200),
        (f"acme/locations/global/{model}", vertex, 200),
        (f"acme/locations/global/{model}", bedrock, 401),
        (f"acme/locations/global/{model}", {}, 401),
        (f"other/locations/global/{model}", vertex, 403),
        (f"acme/locations/asia-east1/{model}", vertex, 403),
        ("acme/locations/global/datasets", vertex, 403),
    ]:
        url = f"{env['ANTHROPIC_VERTEX_BASE_URL']}/projects/{path}"
        assert (await http.post(url, headers=headers)).status_code == status, path
    assert [proxy.CLOUD_HEADER in each.headers for each in host.seen] == [False, False]


def test_vertex_is_asked_at_the_host_of_each_location(clouds, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_VERTEX_BASE_URL")
    [vertex] = (each for each in in_use() if each.name == "vertex")
    hosts = {"global": "aiplatform", "eu": "aiplatform.eu.rep", "us-east5": "us-east5-aiplatform"}
    for location, name in hosts.items():
        url = vertex.url_for(f"/projects/acme/locations/{location}/publishers")
        assert url == f"https://{name}.googleapis.com/v1"


async def test_aws_keys_are_read_again_once_refused_and_no_answer_quotes_them(
    clouds, guard, host, http, tmp_path, monkeypatch
):
    async def reject(request):
        return Response(f"Bad token {request.headers['x-amz-security-token']}", 403)

    host.answer, env = reject, await guard(**clouds)
    url = f"{env['ANTHROPIC_BEDROCK_BASE_URL']}/model/claude/invoke"
    request = {"url": url, "headers": placeholders(env)[0], "content": "{}"}
    (file := tmp_path / ".aws/credentials").parent.mkdir()
    file.write_text(REAL)
    unusable = await http.post(**request)
    assert (unusable.status_code, REAL in unusable.text) == (424, False)
    assert str(file) in unusable.text
    for token in (REAL, OWN):
        keys = f"aws_access_key_id=a\naws_secret_access_key=b\naws_session_token={token}"
        file.write_text(f"[default]\n{keys}")
        assert (await http.post(**request)).text == "Bad token ***"
        assert host.seen[-1].headers["x-amz-security-token"] == token

    monkeypatch.setattr(proxy, "_HELD_BYTES", 3)
    for content, status in [("{}", 403), ("{  }", 429), ("{}", 403)]:
        assert (await http.post(**{**request, "content": content})).status_code == status


async def test_an_authority_that_only_the_image_has_is_passed_over(
    guard, http, monkeypatch, tmp_path
):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "missing.pem"))
    env = await guard(ANTHROPIC_API_KEY=REAL)
    assert (await http.post(**messages(env), content="hi")).text == "hi"


async def test_the_workers_proxy_and_ca_variables_apply(guard, host, http, monkeypatch, tmp_path):
    forward = Host()
    async with serve_http(forward, "127.0.0.1", 0) as url:
        monkeypatch.setenv("HTTP_PROXY", url)
        env = await guard(ANTHROPIC_API_KEY=REAL)
        for model in (host.url, "http://127.0.0.2:1"):
            monkeypatch.setenv("ANTHROPIC_BASE_URL", model)
            assert (await http.post(**messages(env), content="hi")).text == "hi"
    assert (len(forward.seen), len(host.seen)) == (1, 1)

    (tmp_path / "damaged.pem").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "damaged.pem"))
    with pytest.raises(AgentError, match="SSL_CERT_FILE"):
        await guard("second", ANTHROPIC_API_KEY=REAL)
