"""Looks after one provider's program on a pool's workers."""

import asyncio
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nats.aio.client import Client as Nats

from longhaul.transport.request_reply import ask, retry_unavailable
from longhaul_contracts import management, subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.management import AgentModel, AgentModels, AgentStatus, SignIn
from longhaul_contracts.model import Model

M = TypeVar("M", bound=Model)

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class AgentProgram:
    """Each wait here ends, since workers give every run of a program a time limit."""

    def __init__(
        self, connection: Nats, tenant: str, provider: str, pool: str | None, timeout: float
    ) -> None:
        self._nats = connection
        self._tenant = tenant
        self._about = {"provider": provider, "pool": pool}
        self._timeout = timeout

    async def models(self) -> list[AgentModel]:
        """As the program itself lists them."""
        request = {"request_id": uuid.uuid4().hex}
        return (await self._until("agent-models", AgentModels, lambda it: it.done, request)).models

    async def status(self) -> AgentStatus:
        """The program that each worker would run, and the sign-in."""
        request = {"request_id": uuid.uuid4().hex}
        return await self._until("agent-status", AgentStatus, lambda it: it.done, request)

    async def install(self, version: str | None = None) -> AgentStatus:
        """Installs on each running worker. Once all have ended, raises if any of them failed."""
        request = {"request_id": uuid.uuid4().hex, "version": version}
        status = await self._until("agent-install", AgentStatus, lambda it: it.done, request)
        if failed := [(each.worker, each.error) for each in status.workers if each.error]:
            worker, error = failed[0]
            where = f"It failed on {len(failed)} of {len(status.workers)} workers. On {worker}:"
            raise Refusal(error.code, f"{where} {error.message}")
        return status

    async def sign_in_state(self) -> SignIn:
        return await self._act("state")

    async def sign_in(self) -> SignIn:
        """Starts a sign-in, or joins the pending one. Returns once it has a `url` for a person."""
        await self._act("start")
        return await self._sign_in_until(lambda it: it.state != "pending" or bool(it.url))

    async def paste_code(self, code: str) -> SignIn:
        """Finishes a sign-in that `needs_code`, with the code that its page showed."""
        await self._act("paste", code.strip())
        return await self.wait_for_sign_in()

    async def wait_for_sign_in(self) -> SignIn:
        """Returns once no sign-in is pending, and raises if the last one failed or expired."""
        return await self._sign_in_until(lambda it: it.state != "pending")

    async def cancel_sign_in(self) -> SignIn:
        """Gives up the pending sign-in. An earlier one stays."""
        return await self._act("cancel")

    async def sign_out(self) -> SignIn:
        """Forgets the stored sign-in. An agent that is running keeps its token until it stops."""
        return await self._act("sign-out")

    async def _act(self, action: management.SignInAction, code: str | None = None) -> SignIn:
        return await self._ask("agent-sign-in", SignIn, {"action": action, "code": code})

    async def _sign_in_until(self, reached: Callable[[SignIn], bool]) -> SignIn:
        state = await self._until("agent-sign-in", SignIn, reached, {})
        if state.error:
            raise Refusal(Code.SIGN_IN_FAILED, state.error)
        return state

    async def _until(
        self, name: str, answer: type[M], reached: Callable[[M], bool], fields: dict[str, Any]
    ) -> M:
        pause = _FIRST_PAUSE_SECONDS
        while not reached(latest := await self._ask(name, answer, fields)):
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
        return latest

    async def _ask(self, name: str, answer: type[M], fields: dict[str, Any]) -> M:
        query = management.QUERIES[name][0](**self._about, **fields)
        subject = subjects.query_subject(self._tenant, name)
        return await retry_unavailable(
            partial(ask, self._nats, subject, query, answer), self._timeout
        )
