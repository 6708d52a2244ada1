"""A product's connection to longhaul."""

import asyncio
import contextlib
import logging
import os
import re
import uuid
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any, Self

import nats.errors
from nats.aio.client import Client as Nats

from longhaul.client import sending
from longhaul.client.asking import ask, patiently
from longhaul.client.session import Session
from longhaul_contracts import bootstrap, requests, subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import SessionState
from longhaul_contracts.frames import Bootstrap
from longhaul_contracts.subjects import SessionKey

_CONNECT_SECONDS = 5

_logger = logging.getLogger(__name__)


class Client:
    """Use it as `async with Client(url) as client`.

    `url` and `tenant` default to LONGHAUL_NATS_URL and LONGHAUL_TENANT. `timeout` is how many
    seconds a call keeps trying while longhaul is away. Other options go to nats-py's `connect`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 30,
        **nats_options: Any,
    ) -> None:
        self.tenant = tenant or os.environ.get("LONGHAUL_TENANT") or subjects.DEFAULT_TENANT
        if not re.fullmatch(subjects.TENANT_PATTERN, self.tenant):
            raise ValueError("A tenant's name is 1 to 32 lowercase letters, digits or hyphens.")
        self._url = url or os.environ.get("LONGHAUL_NATS_URL") or ""
        if not self._url:
            raise ValueError("Pass a NATS URL or set LONGHAUL_NATS_URL; `longhaul up` prints one.")
        self._timeout = timeout
        self._options = nats_options
        self._nats = Nats()

    async def __aenter__(self) -> Self:
        last_error: Exception | None = None

        async def on_error(error: Exception) -> None:
            nonlocal last_error
            last_error = error
            _logger.debug("NATS: %r", error)

        options = {
            "inbox_prefix": subjects.inbox_prefix(self.tenant),
            "max_reconnect_attempts": -1,
            "reconnect_time_wait": 0.2,
            "ping_interval": 10,
            "error_cb": on_error,
            **self._options,
        }
        try:
            async with asyncio.timeout(min(self._timeout, _CONNECT_SECONDS)):
                await self._nats.connect(self._url.split(","), **options)
        except (nats.errors.Error, OSError) as error:
            why = str(last_error or error) or "no answer"
            raise Refusal(Code.UNAVAILABLE, f"Cannot connect to NATS: {why}") from error
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._nats.close()

    async def open(
        self,
        session_id: str | None = None,
        *,
        agent: str | bootstrap.Agent | Mapping[str, Any] = "claude",
        policy: bootstrap.Policy | Mapping[str, Any] | None = None,
        generation: int = 1,
        **body: Any,
    ) -> Session:
        """Binds a new session, or reconnects to one that was opened with the same arguments.

        `body` takes the bootstrap's other fields, such as `labels` and `pool`.
        """
        session_id = uuid.uuid4().hex[:12] if session_id is None else session_id
        fields = {
            "session_id": session_id,
            "agent": {"provider": agent} if isinstance(agent, str) else agent,
            "policy": policy,
            "initial_command": {"command_id": "open"},
            **body,
        }
        frame = Bootstrap(
            connection_generation=generation, body=bootstrap.BootstrapBody.model_validate(fields)
        )
        await sending.send(self._nats, SessionKey.of(self.tenant, session_id), frame, self._timeout)
        return Session(self._nats, self.tenant, session_id, self._timeout)

    async def fork(
        self, session_id: str, *, at: int | None = None, into: str | None = None
    ) -> Session:
        """A new session with the conversation and files as of the turn that holds the seq `at`.

        It has its parent's settings, but always a workspace of its own.
        """
        parent = await self.attach(session_id)
        async with contextlib.aclosing(parent.history()) as history:
            body = (await anext(history)).frame["body"]["payload"]["body"]
        if body["agent"].get("cwd", "").startswith("/"):
            del body["agent"]["cwd"]
        own = [each for each in body.get("repositories", ()) if not each["root"].startswith("/")]
        seq = (await parent.summary()).head if at is None else at
        body |= {"repositories": own or None, "forkFrom": {"sessionId": session_id, "seq": seq}}
        del body["sessionId"], body["initialCommand"]
        return await self.open(into, **body)

    async def attach(self, session_id: str) -> Session:
        """A session that exists, whoever opened it."""
        session = Session(self._nats, self.tenant, session_id, self._timeout)
        await session.summary()
        return session

    async def sessions(
        self, *, state: SessionState | None = None
    ) -> AsyncIterator[requests.SessionSummary]:
        """Every session of the tenant, newest first."""
        subject, cursor = subjects.query_subject(self.tenant, "sessions"), None
        while True:
            query = requests.SessionsQuery(state=state, cursor=cursor, limit=200)
            asking = partial(ask, self._nats, subject, query, requests.SessionsPage)
            page = await patiently(asking, self._timeout)
            for summary in page.sessions:
                yield summary
            if not (cursor := page.cursor):
                return

    async def workers(self) -> list[requests.WorkerSummary]:
        subject = subjects.query_subject(self.tenant, "workers")
        asking = partial(ask, self._nats, subject, requests.WorkersQuery(), requests.WorkersPage)
        return (await patiently(asking, self._timeout)).workers
