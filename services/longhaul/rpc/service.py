"""Puts the broker's handlers on their subjects."""

from longhaul.bus import streams
from longhaul.bus.connection import Bus
from longhaul.log.database import Database
from longhaul.log.writer import Writer
from longhaul.rpc.responses import Responses
from longhaul.rpc.sending import Sender


async def start(bus: Bus, db: Database, writer: Writer) -> Sender:
    """The caller runs the sender's `sweep_forever`."""
    sender = Sender(bus, db, writer)
    responses = Responses(bus, db, writer, sender)
    for subject, handler in (
        (streams.RPC_NEWS, sender.on_news),
        (streams.REPLY_DELIVERY, responses.on_frame),
    ):
        await bus.subscribe(
            subject, handler, queue=streams.BROKERS, at_once=streams.COMMANDS_IN_FLIGHT
        )
    return sender
