"""Services and clients sign in to a real nats-server with creds files and NKeys."""

import base64
import contextlib
import json
import os
import time

import nkeys
import pytest

from longhaul import Client
from longhaul.bus import connection
from longhaul.cli.admin import doctor
from longhaul.runtime.workspace.paths import private_paths
from longhaul.settings import BadSettings, Settings
from longhaul.stack.nats_accounts import WORKER_PERMISSIONS
from longhaul_contracts.errors import Refusal
from tests.chaos.test_nats_tls import connecting, longhaul
from tests.installation import eventually
from tests.nats_server import configuration, run_server

UNLIMITED = dict.fromkeys(("subs", "data", "payload"), -1)


def new_keys(kind=nkeys.PREFIX_BYTE_USER):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def jwt(issuer, subject, claims, **standard):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body = {**names, "iat": int(time.time()), "nats": {**claims, "version": 2}, **standard}
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    signed = b".".join(encoded(json.dumps(each).encode()) for each in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


class Operator:
    """What nsc makes: an operator, a system account, and an account with JetStream."""

    def __init__(self, folder):
        self._folder, self._account = folder, new_keys(nkeys.PREFIX_BYTE_ACCOUNT)
        own, system = new_keys(nkeys.PREFIX_BYTE_OPERATOR), new_keys(nkeys.PREFIX_BYTE_ACCOUNT)
        storage = dict.fromkeys(("disk_storage", "mem_storage", "streams", "consumer"), -1)
        limits = {system: {}, self._account: {**UNLIMITED, **storage, "conn": -1}}
        self.config = configuration(
            operator=jwt(own, own, {"type": "operator"}),
            system_account=system.public_key.decode(),
            resolver="MEMORY",
            resolver_preload={
                keys.public_key.decode(): jwt(own, keys, {"type": "account", "limits": each})
                for keys, each in limits.items()
            },
        )

    def creds(self, name, permissions=(), **standard):
        user, path = new_keys(), self._folder / f"{name}.creds"
        claims = {"type": "user", **UNLIMITED, **dict(permissions)}
        token = jwt(self._account, user, claims, **standard)
        path.write_text(
            f"-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n"
            "------END USER NKEY SEED------\n"
        )
        return path


@pytest.fixture
async def operator(installation, tmp_path):
    operator = Operator(tmp_path)
    async with run_server(tmp_path / "nats", operator.config) as address:
        operator.url = f"nats://{address}"
        yield operator
        await installation.stop()


async def test_services_a_worker_and_a_client_each_sign_in_with_a_creds_file(
    installation, operator, monkeypatch
):
    workers = {"pub": WORKER_PERMISSIONS["publish"], "sub": WORKER_PERMISSIONS["subscribe"]}
    await installation.start(
        *("binder", "journal", "rpc", "payloads", "gateway"),
        nats_url=operator.url,
        nats_credentials_file=operator.creds("services"),
        gateway={"listen": "127.0.0.1:0"},
    )
    await installation.start(
        "runtime", nats_url=operator.url, nats_credentials_file=operator.creds("worker", workers)
    )
    monkeypatch.setenv("LONGHAUL_NATS_CREDENTIALS_FILE", str(operator.creds("product")))
    async with Client(operator.url) as client:
        session = await client.open("signed", agent="scripted")
        assert (await (await session.prompt("hello")).result()).status == "completed"


async def test_doctor_does_not_take_other_restricted_credentials_for_a_workers(operator):
    own = {"allow": ["_INBOX.>", "another.>"]}
    path = operator.creds("tenant", {"pub": own, "sub": own})
    settings = Settings(nats_url=operator.url, nats_credentials_file=path)
    assert [level async for level, _ in doctor.check_installation(settings)] == ["ok", "FAIL"]


async def test_an_nkey_signs_in_and_another_is_refused(tmp_path):
    known, seed = new_keys(), tmp_path / "user.nk"
    config = configuration(authorization={"users": [{"nkey": known.public_key.decode()}]})
    async with run_server(tmp_path / "nats", config, jetstream=False) as address:
        seed.write_bytes(known.seed + b"\n")
        await connecting(f"nats://{address}", nats_credentials_file=seed)
        async with Client(f"nats://{address}", credentials_file=seed) as client:
            await client.queries.connection.flush()
        seed.write_bytes(new_keys().seed)
        with pytest.raises(Refusal, match="refused the credentials in nats_credentials_file"):
            await Client(f"nats://{address}", credentials_file=seed).__aenter__()


async def test_a_creds_file_saved_on_windows_serves_as_well(operator):
    path = operator.creds("services")
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b" \r\n"))
    await connecting(operator.url, nats_credentials_file=path)


async def test_credentials_that_cannot_work_are_refused_by_the_name_of_their_setting(
    operator, tmp_path
):
    refused, no_seed = "refused the credentials in nats_credentials_file", "holds no user's seed"
    good = operator.creds("good").read_text()
    for content, why in [
        (operator.creds("expired", exp=1).read_bytes(), refused),
        (Operator(tmp_path).creds("stranger").read_bytes(), refused),
        (good.partition("\n\n")[0].encode(), no_seed),
        (good.encode("utf-16"), "saved as UTF-8"),
        (new_keys(nkeys.PREFIX_BYTE_ACCOUNT).seed, no_seed),
    ]:
        (tmp_path / "tried").write_bytes(content)
        with pytest.raises(BadSettings, match=why):
            await connecting(operator.url, nats_credentials_file=tmp_path / "tried")
    with pytest.raises(BadSettings, match="refused the credentials in nats_url"):
        await connecting(operator.url)
    with pytest.raises(Refusal, match="nats_credentials_file cannot be read"):
        await Client(operator.url, credentials_file=tmp_path / "missing").__aenter__()


async def test_a_command_whose_credentials_are_refused_exits_78(operator, tmp_path):
    expired = operator.creds("expired", exp=1)
    status, output = await longhaul(
        tmp_path, "sessions", nats_url=operator.url, nats_credentials_file=expired
    )
    assert (status, "nats_credentials_file" in output) == (78, True), output


async def test_a_creds_file_that_is_renewed_in_place_outlives_its_jwt(operator):
    async def connected_for_a_moment():
        """On a busy machine, the JWT may run out before it is used."""
        path = operator.creds("services", exp=int(time.time()) + 2)
        settings = Settings(nats_url=operator.url, nats_credentials_file=path)
        with contextlib.suppress(BadSettings):
            return await stack.enter_async_context(connection.connect(settings, "test"))

    async with contextlib.AsyncExitStack() as stack:
        bus = await eventually(connected_for_a_moment)
        await eventually(lambda: not bus.nats.is_connected)
        operator.creds("services")
        await eventually(lambda: bus.nats.is_connected)
        await bus.round_trip()


def test_a_workers_creds_file_is_hidden_from_its_agents(tmp_path):
    path = Operator(tmp_path).creds("worker")
    assert path in private_paths(Settings(nats_credentials_file=path))
