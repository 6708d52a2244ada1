"""The load under which services are restarted or upgraded."""

import asyncio
import contextlib
import itertools
import json
from collections import Counter

import httpx

from longhaul.client import tokens
from tests.chaos import checker
from tests.chaos.workload import shell
from tests.installation import eventually

SESSIONS = 8
POLICY = {"allow": ["*"]}
PATIENCE_SECONDS = 120


class Load:
    """Sessions that run turn after turn, half of them through the gateways."""

    def __init__(self, client, http, gateways, effects):
        self.turns = Counter()
        self.going = True
        self._client, self._http, self._effects = client, http, effects
        self._gateways = itertools.cycle(gateways)

    async def converse(self, number):
        name = f"s{number}"
        session = await self._client.open(name, agent="scripted", policy=POLICY)
        while self.going:
            mark = f"{name}-{self.turns[name]}"
            script = [
                shell(self._effects, f"{mark}-a", f"sleep 0.{number}"),
                {"rpc": "x-chaos.echo"},
                # Too big for an event, so it goes to the payload store.
                shell(self._effects, f"{mark}-b", "seq 30000" if number < 2 else "sleep 1"),
            ]
            if number % 2:
                status = await self._post(name, mark, json.dumps(script))
            else:
                status = (await (await session.prompt(json.dumps(script))).result()).status
            assert status == "completed", mark
            self.turns[name] += 1

    async def moves_on(self):
        """Until every session has ended a turn."""
        before = self.turns.copy()
        await eventually(lambda: len(self.turns - before) == SESSIONS, PATIENCE_SECONDS)

    def check(self, history):
        """That no turn, call or checkpoint failed, and sessions only drained. Gives the events."""
        events = [event for session in history.logs for event in history.events(session)]

        def counted(type_, key):
            return Counter(each.payload[key] for each in checker.of(events, type_))

        turns = self.turns.total()
        assert counted("agent.turn.completed", "status") == {"completed": turns}
        assert counted("agent.tool.completed", "status") == {"ok": 2 * turns}
        assert counted("supervisor.rpc.completed", "status") == {"ok": turns}
        assert set(counted("supervisor.runtime.detached", "reason")) == {"drain"}
        assert not checker.of(events, "supervisor.checkpoint.skipped")
        return events

    async def _post(self, session, key, message):
        """Sends again under the same key, as docs/reference/http-api.md advises."""
        while True:
            with contextlib.suppress(httpx.TransportError):
                response = await self._http.post(
                    f"http://{next(self._gateways)}/api/chat",
                    json={"sessionId": session, "message": message},
                    headers={"Idempotency-Key": key},
                )
                if response.status_code != 503:
                    return response.raise_for_status().json()["status"]
            await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def under_load(client, gateways, effects):
    """Every session has ended a turn when the block begins, and finishes its last after it."""

    @client.serves("x-chaos.echo")
    async def echo(body):
        await asyncio.sleep(0.2)
        return body

    async with httpx.AsyncClient(trust_env=False) as http:
        token = await tokens.create(client, "load", ["read", "write"])
        http.headers["Authorization"], http.timeout = f"Bearer {token}", PATIENCE_SECONDS
        load = Load(client, http, gateways, effects)
        async with asyncio.TaskGroup() as tasks:
            for number in range(SESSIONS):
                tasks.create_task(load.converse(number))
            await load.moves_on()
            yield load
            load.going = False
