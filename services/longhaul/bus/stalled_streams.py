"""Gets a stream of commands or replies moving again after nats-server was killed as it wrote.

A single server may then number the stream from an earlier point, so that its consumer waits for
numbers that are far off. Or it may have a block of messages that it cannot read, and go on adding
to that block. Neither ends by itself. A new consumer repairs the first, and a purge the second.
What is purged could not have been delivered, and has no ack, so its sender sends it again.
"""

import asyncio
import contextlib
import logging

from nats.js import api

from longhaul.bus import streams
from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul_contracts import subjects

_CALM_SECONDS = 5
_SUSPECT_SECONDS = 1
_LOOKS = 3

_logger = logging.getLogger(__name__)


async def repair_forever(bus: Bus, channel: subjects.Channel) -> None:
    async with asyncio.TaskGroup() as tasks:
        for tenant in bus.settings.served_tenants:
            tasks.create_task(_watch(bus, tenant, channel))


async def _watch(bus: Bus, tenant: str, channel: subjects.Channel) -> None:
    jetstream, name = bus.nats.jetstream(timeout=2), subjects.stream_name(tenant, channel)
    durable = streams.BINDERS if channel == "cmd" else streams.BROKERS
    # The stream's first number when its consumer was last replaced.
    replaced_at = None
    while True:
        await asyncio.sleep(_CALM_SECONDS)
        with contextlib.suppress(*BUS_ERRORS):
            if not (stalled := await _stalled(bus, name, durable)):
                continue
            first_seq, consumer = stalled
            if first_seq == replaced_at and not consumer.num_ack_pending:
                _logger.warning("NATS cannot read %s, so it is purged", name)
                await jetstream.purge_stream(name)
            else:
                _logger.warning("NATS delivers nothing of %s, so its consumer is made anew", name)
                replaced_at = first_seq
                await jetstream.delete_consumer(name, durable)
                await jetstream.add_consumer(name, consumer.config)


async def _stalled(bus: Bus, name: str, durable: str) -> tuple[int, api.ConsumerInfo] | None:
    """If at each look a message waits, with room and a subscriber for it, and none is delivered."""
    jetstream, seen = bus.nats.jetstream(timeout=2), set[tuple[int, int | None]]()
    for look in range(_LOOKS):
        await asyncio.sleep(_SUSPECT_SECONDS if look else 0)
        stream = await jetstream.stream_info(name)
        if not stream.state.messages or stream.config.num_replicas != 1:
            return None
        consumer = await jetstream.consumer_info(name, durable)
        seen.add((stream.state.first_seq, consumer.delivered and consumer.delivered.consumer_seq))
        room = min(stream.state.messages, consumer.config.max_ack_pending or 0)
        if len(seen) > 1 or not consumer.push_bound or (consumer.num_ack_pending or 0) >= room:
            return None
    return stream.state.first_seq, consumer
