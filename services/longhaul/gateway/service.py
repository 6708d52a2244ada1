"""Connects the gateway to each tenant's subjects, and listens."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

from longhaul.agent_files.definition import Cron
from longhaul.client import Client
from longhaul.client.asking import patiently
from longhaul.gateway import app, certificate, pinning, reporting, schedules
from longhaul.gateway.access import Access
from longhaul.gateway.context import Context
from longhaul.gateway.notifying import Notifier
from longhaul.gateway.offer import Offer
from longhaul.gateway.routes import payloads
from longhaul.httpd import allow_open_files, serve_http
from longhaul.settings import BadSettings, Settings, tls
from longhaul_contracts import subjects

__all__ = ["Offer", "serving"]

Loop = Callable[[], Coroutine[Any, Any, None]]

_LISTEN = "127.0.0.1:8060"
_ANSWER_SECONDS = 10
_OTHER_CONNECTIONS = 1000

_logger = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(settings: Settings, offer: Offer) -> AsyncIterator[list[Loop]]:
    """Gives the loops that its caller is to run meanwhile."""
    secure = certificate.context(settings.gateway)
    pinning.check(settings)
    async with contextlib.AsyncExitStack() as stack:
        clients: dict[str, Client] = {}
        for tenant in settings.served_tenants:
            client = Client(
                settings.nats_url,
                tenant=tenant,
                timeout=_ANSWER_SECONDS,
                tls=tls.for_nats(settings),
                inbox_prefix=subjects.gateway_inbox_prefix(tenant),
            )
            clients[tenant] = await patiently(partial(stack.enter_async_context, client), None)
        loops = await _loops(offer, clients)
        if settings.edge:
            loops.append(partial(reporting.report_forever, clients[settings.tenant], settings.edge))
        context = Context(settings.gateway, offer, clients, Access(settings, clients))
        payload_service = await stack.enter_async_context(payloads.connect(settings))
        connections = settings.gateway.streams + _OTHER_CONNECTIONS
        allow_open_files(2 * connections)
        host, _, port = (settings.gateway.listen or _LISTEN).rpartition(":")
        server = serve_http(
            app.whole(context, payload_service),
            host,
            int(port),
            websockets=True,
            connections=connections,
            tls=secure,
        )
        try:
            _logger.info("The gateway is at %s", await stack.enter_async_context(server))
        except OverflowError:
            raise BadSettings("The port of gateway.listen must be at most 65535.") from None
        except OSError as error:
            raise OSError(f"gateway.listen cannot be listened on: {error.strerror}") from None
        yield loops


async def _loops(offer: Offer, clients: dict[str, Client]) -> list[Loop]:
    loops: list[Loop] = [
        partial(schedules.fire_forever, clients[offer.tenant], agent, trigger)
        for agent in offer.agents.values()
        for trigger in agent.definition.triggers
        if isinstance(trigger, Cron)
    ]
    for target in offer.targets:
        for tenant in [offer.tenant] if target.agent else clients:
            notifier = Notifier(clients[tenant], target, offer.secrets[target.notify.secret_env])
            await notifier.prepare()
            loops.append(notifier.run)
    return loops
