"""Posts signed webhooks when a person is needed or a turn has ended.

Each target has a durable consumer on the event stream. Replicas share it, and JetStream keeps the
retries, so one target's outage holds up no other, and a restart loses nothing.
"""

import asyncio
import logging
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import httpx
import nats.errors
from nats.aio.msg import Msg
from nats.js import api
from pydantic_core import to_json
from standardwebhooks import Webhook as Signer

from longhaul.agent_files.definition import LABEL
from longhaul.client import Client
from longhaul.gateway.catalog import Target
from longhaul.gateway.context import id_for
from longhaul_contracts import events, subjects
from longhaul_contracts.envelope import decode_event
from longhaul_contracts.errors import Code, Refusal

RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600)

_TYPES = {"approval": events.InputRequested.type, "turn": events.TurnCompleted.type}
_BATCH = 100
_POST_SECONDS = 10
_FETCH_SECONDS = 5
# A target that is no longer configured leaves its consumer behind.
_FORGET_SECONDS = 7 * 86_400

_logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self, client: Client, target: Target, secret: str) -> None:
        self._client = client
        self._target = target
        self._signer = Signer(secret)
        wanted = target.notify.events or _TYPES
        self._marks = [b'"body":{"type":"%b"' % _TYPES[each].encode() for each in wanted]
        self._stream = subjects.stream_name(client.tenant, "event")
        self._name = "notify-" + id_for(target.agent or "", target.notify.model_dump_json())
        self._jetstream = client.queries.connection.jetstream()

    async def prepare(self) -> None:
        """Events from now on will be delivered."""
        config = api.ConsumerConfig(
            durable_name=self._name,
            deliver_policy=api.DeliverPolicy.NEW,
            ack_wait=6 * _POST_SECONDS,
            max_ack_pending=10_000,
            inactive_threshold=_FORGET_SECONDS,
        )
        try:
            await self._jetstream.add_consumer(self._stream, config)
        except nats.errors.Error as error:
            _logger.warning("A webhook's consumer could not be made yet: %r", error)

    async def run(self) -> None:
        pull = await self._jetstream.pull_subscribe_bind(self._name, self._stream)
        async with httpx.AsyncClient(timeout=_POST_SECONDS) as http:
            while True:
                try:
                    batch = await pull.fetch(_BATCH, _FETCH_SECONDS)
                    await asyncio.gather(*(self._take(http, each) for each in batch))
                except (nats.errors.Error, TimeoutError):
                    await asyncio.sleep(0.1)
                    await self.prepare()  # NATS may have lost it, with its disk.

    async def _take(self, http: httpx.AsyncClient, message: Msg) -> None:
        # Another tenant can have NATS send its own messages to any subscriber.
        is_ours = message.subject.startswith(f"longhaul.{self._client.tenant}.event.")
        if not (is_ours and message.data.startswith(b'{"kind":"event"')):
            return None
        fault = None
        if any(mark in message.data[:200] for mark in self._marks):
            fault = await self._post(http, message)
        if not fault:
            return await message.ack()
        tries, host = message.metadata.num_delivered, urlsplit(self._target.notify.url).hostname
        if tries > len(RETRY_SECONDS):
            _logger.error("A webhook to %s is given up after %d tries: %s", host, tries, fault)
            return await message.term()
        _logger.warning("A webhook to %s failed, and will be tried again: %s", host, fault)
        return await message.nak(RETRY_SECONDS[tries - 1])

    async def _post(self, http: httpx.AsyncClient, message: Msg) -> str | None:
        """Gives why it should be tried again."""
        event = decode_event(message.data)
        session_id = unquote((message.headers or {})[subjects.SESSION_HEADER])
        try:
            labels = (await (await self._client.attach(session_id)).summary()).labels
        except Refusal as refusal:
            return None if refusal.code == Code.UNKNOWN_SESSION else refusal.detail
        if self._target.agent not in (None, labels.get(LABEL)):
            return None
        tenant, now = self._client.tenant, datetime.now(UTC)
        about = {"tenant": tenant, "sessionId": session_id, "labels": labels, "seq": event.seq}
        data = {**about, **event.frame["body"]}
        body = to_json({"type": data.pop("type"), "timestamp": event.occurred_at, "data": data})
        delivery = f"msg_{id_for(tenant, session_id, str(event.seq))}"
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery, now, body),
        }
        posting = http.stream("POST", self._target.notify.url, content=body, headers=headers)
        try:
            # No redirect is followed, and no more of the answer is read than its status.
            async with asyncio.timeout(_POST_SECONDS), posting as answer:
                return None if answer.is_success else f"status {answer.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            return type(error).__name__
