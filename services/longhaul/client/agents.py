"""Lists the models of one provider's program, installs it on a pool's workers and signs it in."""

import asyncio
import uuid
from collections.abc import Callable
from typing import TypedDict

from longhaul.client.queries import Queries
from longhaul_contracts import management, queries
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.management import AgentModel, AgentStatus, SignIn
from longhaul_contracts.queries import A, Query, R

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class _Target(TypedDict):
    provider: str
    pool: str | None


class AgentProgram:
    """Each wait here ends, since workers give every run of a program a time limit."""

    def __init__(self, journal: Queries, provider: str, pool: str | None) -> None:
        self._queries = journal
        self._target = _Target(provider=provider, pool=pool)

    async def models(self) -> list[AgentModel]:
        """As the program itself lists them."""
        request = management.AgentModelsQuery(**self._target, request_id=uuid.uuid4().hex)
        return (await self._poll(queries.AGENT_MODELS, request, lambda it: it.done)).models

    async def status(self) -> AgentStatus:
        """The program that each worker would run, and the sign-in."""
        request = management.AgentStatusQuery(**self._target, request_id=uuid.uuid4().hex)
        return await self._poll(queries.AGENT_STATUS, request, lambda it: it.done)

    async def install(self, version: str | None = None) -> AgentStatus:
        """Installs on each running worker. Once all have ended, raises if any of them failed."""
        request = management.AgentInstallQuery(
            **self._target, request_id=uuid.uuid4().hex, version=version
        )
        status = await self._poll(queries.AGENT_INSTALL, request, lambda it: it.done)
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
        """Gives up the pending sign-in. An earlier one is kept."""
        return await self._act("cancel")

    async def sign_out(self) -> SignIn:
        """Forgets the stored sign-in. An agent that is running keeps its token until it stops."""
        return await self._act("sign-out")

    async def _act(self, action: management.SignInAction, code: str | None = None) -> SignIn:
        request = management.AgentSignInQuery(**self._target, action=action, code=code)
        return await self._queries.ask(queries.AGENT_SIGN_IN, request)

    async def _sign_in_until(self, reached: Callable[[SignIn], bool]) -> SignIn:
        request = management.AgentSignInQuery(**self._target, action="state", code=None)
        state = await self._poll(queries.AGENT_SIGN_IN, request, reached)
        if state.error:
            raise Refusal(Code.SIGN_IN_FAILED, state.error)
        return state

    async def _poll(self, query: Query[R, A], request: R, reached: Callable[[A], bool]) -> A:
        pause = _FIRST_PAUSE_SECONDS
        while not reached(latest := await self._queries.ask(query, request)):
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
        return latest
