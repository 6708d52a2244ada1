"""Grants that name the gateway, which passes them on to the payload service."""

import hashlib
import os

import httpx
import pytest

from longhaul import Client
from longhaul.client import tokens
from longhaul.transport import files
from longhaul.transport.payloads import Payloads
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.requests import GrantRequest, Upload
from longhaul_contracts.subjects import SessionKey
from tests.ports import free_ports

SESSION = SessionKey.of("default", "an id that subjects hash")


@pytest.fixture
def listen(installation):
    """The gateway's address, in an installation whose grants name it."""
    gateway, service = (f"127.0.0.1:{port}" for port in free_ports(2))
    installation.settings |= {
        "gateway": {"listen": gateway},
        "payloads_listen": service,
        "payloads_url": f"http://{gateway}",
        "payloads_internal_url": f"http://{service}",
    }
    return gateway


@pytest.fixture
async def payloads(nats_url):
    async with Client(nats_url) as client:
        yield Payloads(client.queries.connection)


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        yield http


async def test_a_grant_works_through_it_as_at_the_payload_service(
    installation, listen, payloads, http
):
    service = await installation.start("payloads")
    await installation.start("gateway")
    for data in (b"", os.urandom(3 * limits.MIB)):
        stored = await payloads.put(SESSION, data)
        assert await payloads.get(SESSION, stored) == data

    grant = await payloads.grant(SESSION, GrantRequest(get=stored.ref))
    assert grant.url.startswith(f"http://{listen}/")
    name = files.encode_name("résumé.txt")
    named = await http.get(grant.url, params={"name": name}, headers=grant.headers)
    assert (named.headers[files.NAME_HEADER], named.content) == (name, data)
    assert (await http.get(grant.url)).status_code == 403
    assert (await http.put(grant.url, content=data, headers=grant.headers)).status_code == 403
    outside = grant.url.replace(SESSION.token, "%2e%2e")
    assert (await http.get(outside, headers=grant.headers)).status_code == 422

    upload = Upload(sha256=hashlib.sha256(b"this").hexdigest(), byte_size=4)
    put = await payloads.grant(SESSION, GrantRequest(put=upload))
    wrong = await http.put(put.url, content=b"that", headers=put.headers)
    assert wrong.json()["details"] == {"code": Code.PAYLOAD_MISMATCH}

    await service.stop()
    away = await http.get(grant.url, headers=grant.headers)
    assert (away.status_code, away.json()["details"]) == (503, {"code": Code.UNAVAILABLE})


async def test_it_does_not_pass_a_request_to_itself_for_ever(installation, listen, payloads):
    await installation.start("payloads")
    await installation.start("gateway", payloads_internal_url=f"http://{listen}")
    with pytest.raises(Refusal, match="payloads_internal_url must name the payload service"):
        await payloads.put(SESSION, b"data")


async def test_its_own_transfers_do_not_need_its_public_address(
    installation, listen, nats_url, http
):
    await installation.start(payloads_url=f"http://127.0.0.1:{free_ports(1)[0]}")
    await installation.start("gateway")
    async with Client(nats_url) as client:
        token = await tokens.create(client, "ada", ["read", "write"])
        await client.open("s", agent="scripted")
    headers = {"authorization": f"Bearer {token}", "content-type": "application/octet-stream"}
    url = f"http://{listen}/api/sessions/s/uploads?filename=a.txt"
    answer = await http.put(url, content=b"data", headers=headers)
    assert answer.is_success, answer.text
