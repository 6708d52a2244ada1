"""Secrets that an agent can use and cannot read."""

import base64
import json

import pytest

from longhaul import Client
from longhaul.runtime.network.rules import Target
from longhaul.runtime.network.secrets import Redactor, Secret, for_url
from longhaul_contracts import rpc
from longhaul_contracts.network import HostPattern
from tests.git_server import git_server
from tests.runtime.network.hosts import host, trusted_tls
from tests.runtime.repositories.work import WORK, pushed, working
from tests.runtime.sandboxes.enclosed import CONFINING, pool
from tests.runtime.sessions import ALLOW, shell

pytestmark = pytest.mark.confined

SECRET = "walrus-0123456789-abcdefgh"
# Masking would hide the secret in a command's output, so the agent looks for it by itself.
FINDS = (
    f"grep -ac -e 'walrus-012[3]' -e '{base64.b64encode(b'alrus-012345').decode()[:-1]}[1]' | cat"
)
EVERYWHERE = "env; cat /proc/[0-9]*/environ; find ~ . ${TMPDIR:-/tmp}/ -type f -exec cat {} +"


@CONFINING
@pytest.mark.parametrize(
    "by", ["gitToken", pytest.param("git.issue-token", marks=pytest.mark.slow)]
)
async def test_a_push_succeeds_with_a_token_found_nowhere_in_the_sandbox(
    name, by, installation, nats_url, tmp_path, monkeypatch
):
    await installation.start(pools={"default": await pool(name)})
    tls = trusted_tls("127.0.0.1", tmp_path, monkeypatch)
    async with git_server(tmp_path / "server", tls) as server, Client(nats_url) as client:
        server.tokens.add(SECRET)
        repository = {"root": "app", "url": server.create("app", {"README": "a\n"}), "push": WORK}
        if by != "gitToken":

            @client.serves(by)
            async def issue(request: rpc.TokenRequest) -> rpc.IssuedToken:
                return rpc.IssuedToken(token=SECRET)

        session = await working(client, repository, git_token=SECRET if by == "gitToken" else None)
        await pushed(session, "echo b >> README && git push origin HEAD:refs/heads/own")
        ask = f"echo url={repository['url']} | git credential fill"
        assert "password=" in await shell(session, ask)
        trace = "GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch"
        assert await shell(session, f"({ask}; {trace}; {EVERYWHERE}) 2>&1 | {FINDS}") == "0"
        assert server.git("app", "show", "work:README") == "a\nb"
        assert server.git("app", "rev-parse", "own")


async def test_a_credential_becomes_its_value_only_towards_its_hosts(
    installation, nats_url, tmp_path, monkeypatch
):
    tls = trusted_tls("127.0.0.2", tmp_path, monkeypatch)
    async with host("127.0.0.2", tls=tls) as own, host("127.0.0.3") as other:
        pools = {"default": {"network": {"allow": [own.entry, other.entry]}}}
        await installation.start("binder", "journal", "rpc", "payloads")
        worker = await installation.start("runtime", pools=pools)
        async with Client(nats_url) as client:
            session = await client.open(
                agent={"provider": "scripted", "env": {"TOKEN": "${api}"}},
                policy=ALLOW,
                credentials={"api": SECRET},
                network={"credentials": {"api": [own.entry]}},
            )
            said = await shell(
                session,
                f'(curl -s -H "Authorization: Bearer $TOKEN" -H "Host: evil" {own.url}; '
                f'curl -s -u "ada:$TOKEN" {own.url}; curl -s -H "Key: $TOKEN" {other.url}; '
                f"{EVERYWHERE}) 2>&1 | {FINDS}; echo $TOKEN > ~/.saved",
            )
            assert said == "0"
            await worker.stop()
            await installation.start("runtime", pools=pools, work_dir=tmp_path / "second")
            await shell(session, f'curl -s -H "Key: $(cat ~/.saved)" {own.url}')
    bearer, basic, moved = own.requests
    assert (bearer["authorization"], bearer["host"]) == (f"Bearer {SECRET}", own.entry)
    assert base64.b64decode(basic["authorization"][6:]).decode() == f"ada:{SECRET}"
    assert moved["key"] == SECRET
    assert len(other.requests[0]["key"]) == len(SECRET)
    assert SECRET not in json.dumps(other.requests)


async def test_a_credential_is_not_sent_to_a_server_that_the_worker_does_not_trust(
    installation, nats_url, tmp_path, monkeypatch
):
    tls = trusted_tls("127.0.0.2", tmp_path, monkeypatch)
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
    async with host("127.0.0.2", tls=tls) as server, Client(nats_url) as client:
        await installation.start(pools={"default": {"network": {"allow": [server.entry]}}})
        session = await client.open(
            agent={"provider": "scripted", "env": {"TOKEN": "${api}"}},
            policy=ALLOW,
            credentials={"api": SECRET},
            network={"credentials": {"api": [server.entry]}},
        )
        said = await shell(session, f'curl -sk -H "Key: $TOKEN" {server.url}')
    assert "CERTIFICATE_VERIFY_FAILED" in said
    assert not server.requests


def test_a_secret_goes_in_clear_only_where_a_port_or_a_url_says_so():
    named = Secret("p", "v", [HostPattern("a.com"), HostPattern("b.com", 8080)])
    assert named.is_for(Target("a.com", 443), is_tls=True)
    assert named.is_for(Target("b.com", 8080), is_tls=False)
    for port, is_tls in (443, False), (80, False), (8443, True):
        assert not named.is_for(Target("a.com", port), is_tls)
    assert not for_url("p", "v", "https://a.com/x").is_for(Target("a.com", 443), is_tls=False)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_an_answer_loses_a_secret_wherever_it_is_cut(size):
    redactor, text = Redactor({SECRET.encode(): b"#"}, True), f"wal {SECRET} walrus-0".encode()
    parts = [redactor.part(text[at : at + size]) for at in range(0, len(text), size)]
    assert b"".join(parts) + redactor.end() == b"wal # walrus-0"


async def test_a_base_url_of_the_sessions_gets_its_own_key_and_never_the_operators(
    client, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-operators-own-key")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Company-Key: the-operators-header")
    ask = 'curl -s -H "Key: $ANTHROPIC_API_KEY $ANTHROPIC_CUSTOM_HEADERS" $ANTHROPIC_BASE_URL'
    async with host("127.0.0.1") as server:
        for own in ({}, {"ANTHROPIC_API_KEY": "${key}"}):
            agent = {"provider": "scripted", "env": {"ANTHROPIC_BASE_URL": server.url, **own}}
            session = await client.open(agent=agent, policy=ALLOW, credentials={"key": SECRET})
            assert await shell(session, f"({ask}; env) | {FINDS}") == "0"
    without, with_own = (each["key"] for each in server.requests)
    assert "operators" not in without
    assert with_own == SECRET


async def test_a_program_that_heeds_no_base_url_reaches_the_model_and_no_more(client, monkeypatch):
    async with host("127.0.0.2") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", SECRET)
        session = await client.open(agent="scripted", policy=ALLOW)
        await shell(session, f'curl -sH "Key: $OPENAI_API_KEY" {server.url}/v1/{{responses,files}}')
    assert [each["key"] == SECRET for each in server.requests] == [True, False]


@pytest.mark.parametrize("name", ["ANTHROPIC_CUSTOM_HEADERS", "HTTPS_PROXY"])
async def test_a_session_cannot_cite_what_the_proxies_keep(name, client, monkeypatch):
    monkeypatch.setenv(name, f"http://ada:{SECRET}@127.0.0.1:1")
    session = await client.open(agent={"provider": "scripted", "env": {"X": f"${{{name}}}"}})
    error = (await (await session.prompt("hello")).result()).error
    assert error.code == "longhaul.credential-missing"
