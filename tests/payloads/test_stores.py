"""An extension's store in the place of longhaul's."""

import io

import pytest

from longhaul.extensions import Extension
from longhaul.settings import BadSettings
from longhaul.transport.payloads import Payloads
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored
from longhaul_contracts.requests import GrantRequest, Upload
from longhaul_contracts.subjects import SessionKey
from tests.payloads.test_payloads import DATA, PUT, SHA, check_parts, grant, http

SESSION = SessionKey("default", "s")


class Trusting(Extension):
    """It checks nothing, and reads no further than the size that it was told."""

    def __init__(self):
        self.kept = {}

    def payload_store(self, location):
        return self if location == "memory:" else {"other": None}[location]

    async def grant_key(self):
        return b"key"

    async def put(self, session, sha256, size, chunks):
        if size > 1000:
            raise RuntimeError("a secret of the store's")
        data = b""
        while len(data) < size:
            data += await anext(chunks)
        self.kept[sha256] = data

    async def get(self, session, sha256):
        async def chunks():
            for at in range(0, len(self.kept[sha256]), 3):
                yield self.kept[sha256][at : at + 3]

        if sha256 not in self.kept:
            raise Refusal(Code.UNKNOWN_PAYLOAD, "Not here.")
        return len(self.kept[sha256]), chunks()


@pytest.fixture
def store(install):
    store = Trusting()
    install(memory=lambda: store)
    return store


async def test_an_extensions_store_keeps_only_what_was_promised(store, installation, product):
    await installation.start("payloads", payload_store="memory:")
    payloads = Payloads(product.nats)
    for body in (b"some bytez", DATA + b"!", DATA[:-1]):
        assert (await http("PUT", await grant(product, PUT), body))[0] == 422
    with pytest.raises(Refusal, match="Not here"):
        await payloads.get(SESSION, Stored.of(io.BytesIO(DATA)))
    assert await payloads.get(SESSION, await payloads.put(SESSION, DATA)) == DATA
    assert store.kept == {SHA: DATA}
    await check_parts(product)


async def test_a_refusal_is_heard_though_the_upload_has_far_to_go(store, installation, product):
    await installation.start("payloads", payload_store="memory:")
    payloads, file = Payloads(product.nats), io.BytesIO(bytes(30_000_000))
    with pytest.raises(Refusal, match=r"raised RuntimeError.*storage-failed") as raised:
        await payloads.put_file(SESSION, file)
    assert "secret" not in str(raised.value)
    other = await payloads.grant(SESSION, GrantRequest(put=Upload(sha256=SHA, byte_size=1)))
    altered = other.model_copy(update={"url": other.url.replace("/s/", "/t/")})
    with pytest.raises(Refusal, match="grant-refused"):
        await payloads.upload(altered, file, Stored.of(file), foreign=lambda _: ["127.0.0.1"])


async def test_an_extension_may_leave_the_store_to_longhaul_or_stop_the_start(
    store, installation, product, tmp_path, monkeypatch
):
    with pytest.RaisesGroup(pytest.RaisesExc(BadSettings, match="payload_store raised KeyError")):
        await installation.start("payloads", payload_store="unknown")
    monkeypatch.chdir(tmp_path)
    await installation.start("payloads", payload_store="other")
    await Payloads(product.nats).put(SESSION, DATA)
    assert (store.kept, (tmp_path / "other/default/s" / SHA).read_bytes()) == ({}, DATA)
