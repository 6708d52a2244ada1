"""longhaul end to end: prompts are published on NATS, and a subscriber reads the events back."""

import asyncio
import contextlib
import itertools
import json

import nats

from longhaul import Client
from tests.bench.on_nats import Sender, reading
from tests.bench.work import TEXT

_EVENTS = "longhaul.default.event.>"
# As many as fit a frame.
_CALLS_A_PROMPT = 100


def _call(number):
    """No two are alike, so the guards remember all that they can, and stop none."""
    url = f"https://example.com/{number}"
    return {"tool": "fetch", "input": {"url": url}, "output": (url + TEXT)[: len(TEXT)]}


class Longhaul:
    def __init__(self, client, connection, sender):
        self._client, self._nats, self.sender = client, connection, sender
        self.opened, self._numbers = [], itertools.count()

    async def sessions(self, count):
        """The ids of that many, which stay the same from one measurement to the next."""
        while len(self.opened) < count:
            body = {"agent": "scripted", "policy": {"allow": ["fetch"]}}
            self.opened.append((await self._client.open(**body)).id)
        return self.opened[:count]

    async def _playing(self, scripts, event_type, sessions, each):
        ids, prompts = await self.sessions(sessions), list(map(json.dumps, scripts))
        all_read = await reading(self._nats, _EVENTS, event_type, sessions * each)

        async def work():
            for prompt in prompts:
                await asyncio.gather(*(self.sender.send(one, prompt) for one in ids))
            await all_read()

        return work

    async def events(self, sessions, each):
        script = [{"say": TEXT, "times": each}]
        return await self._playing([script], "agent.message.completed", sessions, each)

    async def events_of_new_sessions(self, sessions, each):
        """The work includes each session's bootstrap, its claim and its workspace."""
        prompt = json.dumps([{"say": TEXT, "times": each}])
        all_read = await reading(self._nats, _EVENTS, "agent.message.completed", sessions * each)

        async def start():
            session = await self._client.open(agent="scripted", policy={"allow": ["fetch"]})
            self.opened.append(session.id)
            await self.sender.send(session.id, prompt)

        async def work():
            await asyncio.gather(*(start() for _ in range(sessions)))
            await all_read()

        return work

    async def steps(self, sessions, each):
        calls = [_call(next(self._numbers)) for _ in range(each)]
        scripts = [calls[n : n + _CALLS_A_PROMPT] for n in range(0, each, _CALLS_A_PROMPT)]
        return await self._playing(scripts, "agent.tool.completed", sessions, each)

    async def inboxes(self, sessions, each):
        """Each command is a prompt, and is dealt with by a whole turn."""
        ids = await self.sessions(sessions)
        all_read = await reading(self._nats, _EVENTS, "agent.turn.completed", sessions * each)
        return lambda session: self.sender.send(ids[session]), all_read


@contextlib.asynccontextmanager
async def start(address):
    async with Client(address.nats_url) as client, await nats.connect(address.nats_url) as product:
        longhaul = Longhaul(client, product, await Sender(product, "longhaul.default").listening())
        yield longhaul
        for each in longhaul.opened:  # They would keep the worker's slots.
            await (await client.attach(each)).stop()
