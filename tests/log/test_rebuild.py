import json

from nats.js.api import ConsumerConfig

from longhaul.bus.connection import connect
from longhaul.log import database
from longhaul.log.admin.rebuild import rebuild
from longhaul.settings import Settings
from tests.product import command

STREAM = "LONGHAUL_default_EVENT"


async def test_rebuild_fills_the_event_stream_again_and_keeps_a_products_consumer(
    installation, product, postgres_url
):
    await installation.start("binder", "journal")
    await product.bind()
    await product.send(command("c"))
    log, jetstream = await product.log(), product.nats.jetstream()
    await product.stream(len(log))
    await jetstream.add_consumer(STREAM, ConsumerConfig(durable_name="mine"))
    await jetstream.purge_stream(STREAM)
    async with (
        database.connect(postgres_url) as db,
        connect(Settings(**installation.settings), "test") as bus,
    ):
        assert (await rebuild(db, bus)).events == len(log)
    assert [json.loads(each.data) for each in await product.stream(len(log))] == log
    assert (await jetstream.consumer_info(STREAM, "mine")).num_pending == len(log)
