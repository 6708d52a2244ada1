"""Routes a service's subjects to typed handlers, with FastStream.

FastStream decodes each request, injects what the handler asks for, and runs the middleware. The
connection and the subscriptions under it are the `Bus`'s. FastStream's own connection would lack
the fixes in `NatsClient`, and its subscriptions drop the messages that are waiting when they stop.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from faststream import BaseMiddleware, Context, StreamMessage
from faststream.nats import NatsBroker, NatsRouter
from nats.aio.client import Client
from nats.aio.msg import Msg

from longhaul.bus.connection import Bus, Encoded
from longhaul.observability import tracing
from longhaul_contracts import parsing
from longhaul_contracts.model import Model

# A handler that needs more than its request names these in further parameters.
Subject = Annotated[str, Context("message.raw_message.subject")]
ReplyTo = Annotated[str, Context("message.reply_to")]

Handler = Callable[..., Awaitable[Model | Encoded | None]]


class Router(NatsRouter):
    """A service's handlers. Its replicas share the messages, as the queue group `queue`."""

    def __init__(self, queue: str, *, replies: bool = True) -> None:
        super().__init__()
        self._queue = queue
        self._replies = replies
        self._routes: list[tuple[str, Any, int]] = []

    def add(
        self, subject: str, handler: Handler, *, at_once: int = 16, strict: bool = False
    ) -> None:
        """The annotation of the handler's first parameter is the request's model, or `bytes`.

        `strict` is for what products send: a fault is refused, and its field named. Otherwise
        unknown fields are ignored, since the sender may be of the next release.
        """
        model = next(iter(inspect.signature(handler).parameters.values())).annotation

        async def decode(message: StreamMessage[Msg]) -> Any:
            if model is bytes:
                return message.body
            if strict:
                return parsing.parse(model, message.body)
            return model.model_validate_json(message.body, extra="ignore")

        subscriber = self.subscriber(subject, self._queue, decoder=decode, no_reply=True)
        subscriber(handler)
        self._routes.append((subject, subscriber, at_once))

    async def start(self, bus: Bus) -> None:
        """Subscribes the handlers, until `bus` stops listening."""
        for _, subscriber, _ in self._routes:
            subscriber.subscription = bus  # FastStream makes none where there is one.
        subjects = {subscriber: subject for subject, subscriber, _ in self._routes}
        middleware = partial(_Middleware, subjects, bus if self._replies else None)
        await _Broker(bus.nats, self, middleware).start()
        for subject, subscriber, at_once in self._routes:
            handle = subscriber.process_message
            await bus.subscribe(subject, handle, queue=self._queue, at_once=at_once)


class _Broker(NatsBroker):
    """FastStream's broker, on a connection that is already open, and that it does not close."""

    def __init__(self, client: Client, router: Router, middleware: Any) -> None:
        # Without a serializer, FastStream does not validate again what `decode` has parsed.
        super().__init__(routers=[router], middlewares=[middleware], logger=None, serializer=None)
        self._client = client

    async def _connect(self) -> Client:
        self.config.connect(self._client)
        return self._client


class _Middleware(BaseMiddleware[Any, Msg]):
    """Continues the sender's trace, and replies with the handler's result or its error."""

    def __init__(
        self, subjects: dict[Any, str], replier: Bus | None, message: Msg, /, *, context: Any
    ) -> None:
        super().__init__(message, context=context)
        self._subjects = subjects
        self._replier = replier

    async def consume_scope(
        self, call_next: Callable[[Any], Awaitable[Any]], msg: StreamMessage[Any]
    ) -> None:
        subject = self._subjects[self.context.get_local("handler_")]

        async def handle(message: Msg) -> Any:
            with tracing.continuing(subject, tracing.header(message.headers)):
                return await call_next(msg)

        await (self._replier.reply(handle, self.msg) if self._replier else handle(self.msg))
