"""Puts the broker's handlers on their subjects."""

from longhaul.bus import connection, streams
from longhaul.bus.connection import Bus
from longhaul.log.database import Database
from longhaul.log.writer import Writer
from longhaul.rpc.outbox import Sender
from longhaul.rpc.responses import Responses


async def start(bus: Bus, db: Database, writer: Writer) -> Sender:
    """The caller runs the sender's loops."""
    sender = Sender(bus, db, writer)
    await bus.subscribe(streams.RPC_NEWS, sender.on_news, queue=streams.BROKERS)
    await bus.subscribe(
        connection.REPLY_DELIVERY,
        Responses(bus, db, writer, sender).on_frame,
        queue=streams.BROKERS,
        at_once=streams.COMMANDS_IN_FLIGHT,
    )
    return sender
