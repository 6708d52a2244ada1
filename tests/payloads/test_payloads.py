import asyncio
import hashlib
import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from longhaul.cli.admin.verify import _Checker
from longhaul.payloads.grants import Grants
from longhaul.transport.payloads import Payloads
from longhaul_contracts.errors import Refusal
from longhaul_contracts.subjects import SessionKey

DATA = b"some bytes"
SHA = hashlib.sha256(DATA).hexdigest()
PUT = {"put": {"sha256": SHA, "byteSize": len(DATA)}}
GET = {"get": f"sha256:{SHA}"}


@pytest.fixture(autouse=True)
async def _service(installation):
    await installation.start("payloads")


async def http(method, grant, data=None):
    def send():
        request = urllib.request.Request(grant["url"], data, grant["headers"], method=method)
        try:
            with urllib.request.urlopen(request) as response:
                return response.status, response.read(), response.headers["cache-control"]
        except urllib.error.HTTPError as error:
            return error.code, error.read(), error.headers["cache-control"]

    return await asyncio.to_thread(send)


async def grant(product, body, session="s"):
    return await product.request(f"longhaul.default.grant.{session}", body)


async def test_what_is_put_can_be_fetched_by_its_session_alone(product):
    assert (await http("PUT", await grant(product, PUT), DATA))[0] == 204
    assert await http("GET", await grant(product, GET)) == (200, DATA, "private, no-store")
    assert (await http("GET", await grant(product, GET, "other")))[0] == 404


@pytest.mark.parametrize("body", [b"some bytez", DATA + b"!", DATA[:-1]])
async def test_a_body_that_is_not_what_was_promised_is_not_stored(product, body):
    assert (await http("PUT", await grant(product, PUT), body))[0] == 422
    assert (await http("GET", await grant(product, GET)))[0] == 404


async def test_a_grant_is_for_one_request_on_one_payload(product):
    put = await grant(product, PUT)
    longer = put["headers"]["Authorization"].replace(f".{len(DATA)}.", ".99.")
    attempts = [
        http("GET", put),
        http("PUT", {**put, "url": put["url"].replace("/s/", "/t/")}, DATA),
        http("PUT", {**put, "headers": {"Authorization": longer}}, DATA),
        http("PUT", {**put, "headers": {}}, DATA),
    ]
    for status, body, _ in await asyncio.gather(*attempts):
        assert (status, json.loads(body)["details"]) == (403, {"code": "longhaul.grant-refused"})


def test_a_grant_expires():
    grants = Grants(b"key")
    assert grants.check("GET", "/p", grants._credential("GET", "/p", 2**40, 5)) == 5
    with pytest.raises(Refusal, match=r"has expired.*grant-refused"):
        grants.check("GET", "/p", grants._credential("GET", "/p", 1, 5))


async def test_only_a_well_formed_name_is_put_in_a_header(product):
    await http("PUT", await grant(product, PUT), DATA)
    get = await grant(product, GET)
    for name, status in [("YQ", 200), ("a%0D%0Ab:c", 400), ("%C3%A9", 400)]:
        assert (await http("GET", {**get, "url": f"{get['url']}?name={name}"}))[0] == status


async def test_a_part_is_as_much_as_there_is_and_a_bad_one_is_refused(product, installation):
    await http("PUT", await grant(product, PUT), DATA)
    await check_parts(product)
    folder = Path(installation.settings["payload_store"], "default")
    (folder / "s").rename(folder / "x=s")  # As the collector would set it aside.
    await check_parts(product)


async def check_parts(product):
    async def part(text):
        get = await grant(product, GET)
        return (await http("GET", {**get, "url": f"{get['url']}?part={text}"}))[:2]

    for start, length in [(0, 4), (3, 4), (5, 99), (10, 1), (99, 1)]:
        assert await part(f"{start}-{length}") == (200, DATA[start : start + length])
    for bad in (
        "",
        "1",
        "0-0",
        "-1-2",
        "a-b",
        "1-2-3",
        f"0-{2**24 + 1}",
        "9" * 13 + "-1",
        "%D9%A1-2",
    ):
        status, body = await part(bad)
        assert (status, json.loads(body)["message"][:5]) == (400, "part:"), bad


async def test_a_payload_past_the_limit_gets_no_grant(product):
    answer = await grant(product, {"put": {"sha256": SHA, "byteSize": 2**40}})
    assert answer["error"]["message"].startswith("put.byteSize")


async def test_verify_reports_a_checkpoint_of_a_later_format(product):
    payloads, session = Payloads(product.nats), SessionKey("default", "s")
    manifest = await payloads.put(session, b'{"version": 3}')
    assert await _Checker(None, payloads, set()).fault(session, manifest, True) == "cannot be read"
