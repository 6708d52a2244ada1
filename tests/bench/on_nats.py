"""How longhaul and the bare path are both driven: by plain nats-py, as a product would."""

import asyncio
import json
import uuid

from nats.js.api import DeliverPolicy

from tests.bench.work import TEXT
from tests.product import command, prompt


async def reading(connection, subject, event_type, count):
    """Gives a function that waits until a JetStream subscriber has read that many such events."""
    seen, done, sign = set(), asyncio.Event(), b'{"type":"%b"' % event_type.encode()

    async def on_event(message):
        if message.data.find(sign, 0, 200) >= 0:
            seen.add(message.headers["Nats-Msg-Id"])
            if len(seen) == count:
                done.set()

    subscription = await connection.jetstream().subscribe(
        subject, cb=on_event, ordered_consumer=True, deliver_policy=DeliverPolicy.NEW
    )

    async def all_read():
        await done.wait()
        await subscription.unsubscribe()

    return all_read


class Sender:
    def __init__(self, connection, prefix):
        self._nats, self._prefix = connection, prefix
        self._waiting = {}

    async def listening(self):
        await self._nats.subscribe(f"{self._prefix}.ack.*", cb=self._on_ack)
        return self

    async def _on_ack(self, message):
        ack = json.loads(message.data)
        if waiting := self._waiting.pop(ack.get("commandId"), None):
            waiting.set_result(ack)

    async def send(self, session, text=TEXT):
        """Returns once the prompt has its ack."""
        command_id = uuid.uuid4().hex
        acked = self._waiting[command_id] = asyncio.get_running_loop().create_future()
        frame = json.dumps(command(command_id, prompt(text))).encode()
        await self._nats.publish(f"{self._prefix}.cmd.{session}", frame)
        assert (await acked)["status"] == "received", acked.result()
