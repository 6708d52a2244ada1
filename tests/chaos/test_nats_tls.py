"""Connections to a NATS server that demands TLS, and a certificate of its clients."""

import asyncio
import os
import sys

import pytest

from longhaul import Client
from longhaul.bus import connection
from longhaul.settings import BadSettings, Settings
from longhaul_contracts.errors import Refusal
from tests.chaos.certificates import Authority
from tests.chaos.nats_cluster import run_nats
from tests.chaos.proxy import HOST, free_port
from tests.installation import WAIT_SECONDS, eventually


@pytest.fixture
async def server(folder, authority):
    async with run_nats(folder, authority.issue("nats"), size=1) as server:
        yield server


async def connecting(url, **files):
    async with (
        asyncio.timeout(WAIT_SECONDS),
        connection.connect(Settings(nats_url=url, **files), "test") as bus,
    ):
        await bus.round_trip()


async def longhaul(folder, *arguments, **variables):
    env = {f"LONGHAUL_{name.upper()}": str(value) for name, value in variables.items()}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "longhaul", *arguments),
        env={"PATH": os.environ["PATH"], "HOME": str(folder), **env},
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_services_a_client_and_a_command_all_show_their_certificate(
    installation, server, authority, folder, monkeypatch
):
    files = authority.issue("client").nats_settings
    gateway = {"listen": f"{HOST}:0"}
    services = "binder", "journal", "rpc", "payloads", "runtime", "gateway"
    await installation.start(*services, nats_url=server.url, gateway=gateway, **files)
    for name, path in files.items():
        monkeypatch.setenv(f"LONGHAUL_{name.upper()}", str(path))
    async with Client(server.url) as client:
        session = await client.open("encrypted", agent="scripted")
        assert (await (await session.prompt("hello")).result()).status == "completed"
    (folder / "longhaul.toml").write_text("".join(f'{k} = "{v}"\n' for k, v in files.items()))
    status, output = await longhaul(folder, "sessions", nats_url=server.url)
    await installation.stop()
    assert (status, "encrypted" in output) == (0, True), output


async def test_a_certificate_that_cannot_work_is_refused_by_the_name_of_its_setting(
    server, authority, folder, nats_url
):
    good, other = authority.issue("client"), Authority(folder / "other").issue("stranger")
    expired = authority.issue("expired", days=-1)
    refused, untrusted = "refused this client.*nats_cert_file", "not trusted.*nats_ca_file"
    for changes, why in [
        ({"nats_ca_file": other.ca}, untrusted),
        ({"nats_ca_file": None}, untrusted),
        ({"nats_cert_file": None, "nats_key_file": None}, refused),
        ({"nats_cert_file": other.cert, "nats_key_file": other.key}, refused),
        ({"nats_cert_file": expired.cert, "nats_key_file": expired.key}, refused),
        ({"nats_ca_file": good.key}, "nats_ca_file holds no certificate"),
        ({"nats_key_file": other.key}, "nats_key_file are not a certificate and its key"),
        ({"nats_cert_file": None}, "nats_key_file is set without nats_cert_file"),
    ]:
        with pytest.raises(BadSettings, match=why):
            await connecting(server.url, **good.nats_settings | changes)
    with pytest.raises(BadSettings, match=r"Hostname mismatch.*nats_url"):
        await connecting(server.url.replace(HOST, "localhost"), **good.nats_settings)
    with pytest.raises(BadSettings, match="offers no TLS"):
        await connecting(nats_url, **good.nats_settings)
    with pytest.raises(BadSettings, match=untrusted):
        await connecting(f"{server.url}, tls://{HOST}:{free_port()}", nats_ca_file=other.ca)
    with pytest.raises(Refusal, match=untrusted):
        await Client(server.url).__aenter__()


async def test_files_saved_on_windows_serve_as_well(server, authority):
    certificate = authority.issue("client")
    for path in certificate:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    await connecting(server.url, **certificate.nats_settings)


@pytest.mark.parametrize(
    "command", [["sessions"], pytest.param(["serve", "gateway"], marks=pytest.mark.slow)]
)
async def test_a_command_whose_certificate_is_refused_exits_78(server, authority, folder, command):
    status, output = await longhaul(
        folder, *command, nats_url=server.url, nats_ca_file=authority.file
    )
    assert (status, "nats_cert_file" in output) == (78, True), output


async def test_a_certificate_that_is_renewed_in_place_serves_the_next_connection(server, authority):
    settings = Settings(nats_url=server.url, **authority.issue("client").nats_settings)
    async with connection.connect(settings, "test") as bus:
        authority.issue("client", days=-1)
        await server.nodes["nats-1"].kill()
        await server.nodes["nats-1"].start()
        await eventually(lambda: "ALERT" in str(bus.nats.last_error))
        authority.issue("client")
        await eventually(lambda: bus.nats.is_connected)
