import nats
import pytest

from longhaul import Client
from tests.checkpoints.desk import Office


@pytest.fixture
async def office(installation, nats_url, tmp_path):
    await installation.start("binder", "journal", "payloads", lease_seconds=600)
    async with Client(nats_url) as client:
        connection = await nats.connect(nats_url, inbox_prefix="_INBOX__worker")
        office = Office(installation, client, connection, tmp_path)
        yield office
        await office.close()
        await connection.close()


@pytest.fixture
async def desk(office):
    desk = await office.desk()
    desk.home.mkdir()
    desk.workspace.mkdir()
    return desk
