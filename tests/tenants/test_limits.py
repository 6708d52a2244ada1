"""Pools, folders and storage that the operator keeps from a tenant."""

import pytest

from longhaul import Client, Refusal
from longhaul.transport.payloads import Payloads
from longhaul_contracts.errors import Code
from longhaul_contracts.subjects import SessionKey

CONTROL = ("binder", "journal", "rpc", "payloads")


async def failure(session):
    return (await (await session.prompt("hello")).result()).error


async def test_a_pool_is_refused_to_a_tenant_that_it_does_not_serve(installation, nats_url):
    await installation.start(tenants=["ada", "bob"], pools={"default": {"tenants": ["ada"]}})
    async with Client(nats_url, tenant="ada") as ada, Client(nats_url, tenant="bob") as bob:
        assert not await failure(await ada.open(agent="scripted"))
        with pytest.raises(Refusal, match=Code.UNKNOWN_POOL):
            await bob.open(agent="scripted")


async def test_a_worker_lends_its_keys_to_no_tenant_that_its_pool_does_not_serve(
    installation, nats_url, model
):
    await installation.start(*CONTROL)
    await installation.start("runtime", pools={"default": {"tenants": ["ada"]}})
    async with Client(nats_url) as client:
        assert (await failure(await client.open(agent="claude"))).code == Code.UNKNOWN_POOL
    assert not model.requests


async def test_a_tenants_own_folders_replace_those_of_all(installation, nats_url, tmp_path):
    for name in ("all", "adas"):
        (tmp_path / name).mkdir()
    await installation.start(
        tenants=["ada", "bob"],
        allowed_folders=[str(tmp_path / "all")],
        tenant_folders={"ada": [str(tmp_path / "adas")]},
    )
    for tenant, allowed in ("ada", "adas"), ("bob", "all"):
        async with Client(nats_url, tenant=tenant) as client:
            for name in ("all", "adas"):
                session = await client.open(
                    agent={"provider": "scripted", "cwd": f"{tmp_path}/{name}"}
                )
                assert bool(await failure(session)) == (name != allowed)


async def test_uploads_stop_at_the_tenants_quota_even_after_a_restart(installation, nats_url):
    settings = {"tenants": ["ada", "bob"], "tenant_quota_bytes": {"ada": 2500}}

    async def upload(tenant, byte):
        async with Client(nats_url, tenant=tenant) as client:
            await Payloads(client.queries.connection).put(SessionKey(tenant, "none"), byte * 1000)

    payloads = await installation.start("payloads", **settings)
    for byte in (b"a", b"b"):
        await upload("ada", byte)
    for _ in range(2):
        with pytest.raises(Refusal, match="quota of 2,500 bytes"):
            await upload("ada", b"c")
        await upload("bob", b"c")
        await payloads.stop()
        payloads = await installation.start("payloads", **settings)
