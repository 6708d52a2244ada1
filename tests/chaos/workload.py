"""What one session's product does: a few scripted prompts, and all that can get in their way."""

import asyncio
import contextlib
import itertools
import random
import shlex

from tests.chaos.checker import CLONED, UNTRACKED
from tests.product import prompt

# Longer than a lease in places, so that an agent which outlives its worker shows.
_STEP_SECONDS = (0, 0, 0, 0, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 1.5, 4.5)
# Longer than idle_seconds in places, so that the session sleeps on its question.
_THINKING_SECONDS = (0, 0, 0.2, 1.5)
# One that fills a worker's batch of reports, and one that is too big for a message or an event.
FILLS_A_BATCH, OVER_A_MESSAGE = 70_000, 600_000
# Sessions with a repository find this file in their clone. The others make it.
SHARED_FILE = next(iter(CLONED))
IGNORED_FILE, HOME_FILE = UNTRACKED


def shell(effects, mark, meanwhile="true", file=SHARED_FILE, exit_code=0):
    """Notes its start and end outside the workspace, and prints its folder and every line there.

    Its change is to add its mark to `file`, if it has one.
    """
    note = f"date '+{mark} {{}} %s.%N' >> {shlex.quote(str(effects))}"
    write = f"echo {mark} >> {file}" if file else "true"
    if file == IGNORED_FILE:
        write = f"mkdir -p cache; [ -s cache/.gitignore ] || echo '*' > cache/.gitignore; {write}"
    found = f"echo $(grep -sH '' * {IGNORED_FILE}; sed 's|^|{HOME_FILE}:|' {HOME_FILE} 2>/dev/null)"
    parts = [note.format("began"), "pwd", found, write, meanwhile]
    return {"shell": "; ".join([*parts, note.format("ended"), f"exit {exit_code}"])}


def printing(size_bytes):
    return f"seq 200000 | head -c {size_bytes}"


def repository(url, session):
    return {"root": ".", "url": url, "push": {"branch": session}}


class Conversation:
    def __init__(self, clients, effects, remote_url, seed, session):
        self._clients = clients
        self._effects = effects
        self._remote_url = remote_url
        self._session = session
        self._seed = f"{seed} {session}"
        self._rng = random.Random(self._seed)
        self._plan = self._draw()
        self._acked = []

    async def run(self):
        """Returns once every command has its ack, and every prompt its outcome."""
        async with asyncio.TaskGroup() as tasks:
            numbers, at_seconds = itertools.count(2), 0
            fields = {"policy": {} if self._rng.random() < 0.4 else {"allow": ["*"]}}
            if self._rng.random() < 0.4:
                fields["repositories"] = [repository(self._remote_url, self._session)]
            for index, (command_id, body) in enumerate(self._plan.items()):
                if index == 0:
                    sending = (self._clients.bind, command_id, body), fields
                else:
                    number = next(numbers) if self._rng.random() < 0.7 else None
                    sending = (self._clients.send, command_id, body, number), {}
                # The jitter lets a command overtake an earlier one, and even its bootstrap.
                delay = at_seconds + self._rng.uniform(0, 0.5)
                tasks.create_task(self._send(delay, *sending[0], **sending[1]))
                at_seconds += self._rng.choice((0, 0, 1, 2, 4))
            await self._follow(tasks)
        for frame in self._rng.sample(self._acked, 2):
            await self._clients.publish(self._session, frame)

    def _draw(self):
        plan = {"c0": prompt(self._script("c0"))}
        for command_id in (f"c{n + 1}" for n in range(self._rng.randint(2, 4))):
            kinds = ["queue", "steer", "interrupt", "agent.interrupt", "session.stop", "cancel"]
            match self._rng.choices(kinds, [10, 5, 1, 1, 0.5, 1])[0]:
                case "queue" | "steer" | "interrupt" as mode:
                    plan[command_id] = prompt(self._script(command_id), mode)
                case "cancel":
                    plan[command_id] = {"type": "session.cancel-prompt", "commandId": [*plan][-1]}
                case other:
                    plan[command_id] = {"type": other}
        return plan

    def _script(self, command_id):
        rng, steps = self._rng, []
        for index in range(rng.randint(1, 3)):
            meanwhile = f"sleep {rng.choice(_STEP_SECONDS)}"
            if size := rng.choices([0, FILLS_A_BATCH, OVER_A_MESSAGE], [16, 3, 1])[0]:
                meanwhile += f"; {printing(size)}"
            mark = f"{self._session}-{command_id}-{index}"
            file = rng.choice([None, SHARED_FILE, SHARED_FILE, mark, *UNTRACKED])
            steps.append(shell(self._effects, mark, meanwhile, file, int(rng.random() < 0.1)))
            if rng.random() < 0.4:
                steps.append({"say": f"Did {mark}.", "times": rng.randint(1, 5)})
            if rng.random() < 0.3:
                steps.append({"rpc": "x-chaos.echo", "deadlineMs": 600_000})
            if rng.random() < 0.05:
                steps.append({"ask": f"Go on after {mark}?", "options": ["allow", "deny"]})
        return steps

    async def _send(self, delay, send, command_id, *arguments, **fields):
        await asyncio.sleep(delay)
        self._acked.append(frame := await send(self._session, command_id, *arguments, **fields))
        if random.Random(f"{self._seed} {command_id}").random() < 0.3:
            await self._clients.publish(self._session, frame)

    async def _follow(self, tasks):
        unended = {key for key, body in self._plan.items() if "prompt" in body}
        responding = {}
        async with contextlib.aclosing(self._clients.follow(self._session)) as events:
            async for event in events:
                payload = event["payload"]
                match event["type"]:
                    case "agent.user-input.requested":
                        self._answer_twice(tasks, payload)
                    case "supervisor.rpc.requested":
                        delay = random.Random(payload["requestId"][32:]).choice(_THINKING_SECONDS)
                        respond = self._clients.respond(self._session, payload["requestId"], delay)
                        responding[payload["requestId"]] = tasks.create_task(respond)
                    case "supervisor.rpc.completed":
                        responding.pop(payload["requestId"]).cancel()
                    case "agent.turn.completed":
                        unended -= set(payload["commandIds"])
                    case "supervisor.prompt.dropped" | "supervisor.command.rejected":
                        unended.discard(payload["commandId"])
                if not unended:
                    return

    def _answer_twice(self, tasks, request):
        request_id, question = request["requestId"], request["questions"][0]["id"]
        rng = random.Random(f"{self._seed} {request_id}")
        delay = rng.choice(_THINKING_SECONDS)
        for person in "ab":
            answers = {question: ["allow" if rng.random() < 0.8 else "deny"]}
            body = {"type": "agent.respond-user-input", "requestId": request_id, "answers": answers}
            tasks.create_task(self._send(delay, self._clients.send, f"{request_id}{person}", body))
