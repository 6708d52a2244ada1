"""Drives a Claude Code session with nats-py alone, as a product in any language would.

longhaul up --scripted-model --allow FOLDER
python examples/plain_nats.py NATS_URL FOLDER
"""

import asyncio
import contextlib
import json
import sys
import uuid
from pathlib import Path

import nats

SESSION = f"example-{uuid.uuid4().hex[:8]}"
# The scripted model plays these steps to Claude Code. A real model takes plain words instead.
SCRIPT = [
    {"say": "I'll leave a note."},
    {"tool": "Write", "input": {"file_path": f"{SESSION}.txt", "content": "Hello from NATS\n"}},
    {"shell": f"cat {SESSION}.txt"},
    {"say": "Done."},
]


def subject(channel):
    return f"longhaul.default.{channel}.{SESSION}"


def bootstrap(folder):
    prompt = {
        "type": "agent.send-prompt",
        "mode": "queue",
        "prompt": json.dumps(SCRIPT),
        "attachments": [],
    }
    body = {
        "sessionId": SESSION,
        "agent": {"provider": "claude", "cwd": str(folder)},
        "policy": {"allow": ["shell"]},  # Anything else asks.
        "initialCommand": {"commandId": "prompt", "commandSeq": 1, "body": prompt},
    }
    return {"kind": "session.bootstrap", "connectionGeneration": 1, "body": body}


def allow(request_id):
    answers = {"decision": ["allow"]}
    body = {"type": "agent.respond-user-input", "requestId": request_id, "answers": answers}
    return {"kind": "command", "commandId": f"allow-{request_id}", "body": body}


async def send(connection, frame, command_id):
    """Only `command.ack` means stored. Sending again is safe: a command takes effect once."""
    answers = await connection.subscribe(subject("ack"))
    for _ in range(30):
        await connection.publish(subject("cmd"), json.dumps(frame).encode())
        with contextlib.suppress(TimeoutError):
            while True:
                answer = json.loads((await answers.next_msg(timeout=1)).data)
                if "errorCode" in answer:
                    sys.exit(f"Refused: {answer}")
                if answer.get("commandId") == command_id:
                    return await answers.unsubscribe()
    sys.exit("No ack came. Is longhaul running?")


async def replay(connection, after, until):
    """The log in Postgres, a page at a time."""
    events = []
    while (seq := after + len(events)) < until:
        question = json.dumps({"after": seq, "limit": min(until - seq, 100)}).encode()
        page = await connection.request(subject("replay"), question, timeout=5)
        events += json.loads(page.data)["events"]
    return events


async def follow(connection):
    """Each event once and in order: a repeat is skipped, and a gap is filled from `replay`."""
    stream = await connection.jetstream().subscribe(
        subject("event"), stream="LONGHAUL_default_EVENT", ordered_consumer=True
    )
    seen = 0
    while True:
        event = json.loads((await stream.next_msg(timeout=None)).data)
        if event["seq"] > seen:
            for each in [*await replay(connection, seen, event["seq"] - 1), event]:
                yield each
            seen = event["seq"]


async def main(url, folder):
    async with await nats.connect(url) as connection:
        await send(connection, bootstrap(folder), "prompt")
        streamed = []
        async for event in follow(connection):
            streamed.append(event)
            kind, payload = event["body"]["type"], event["body"]["payload"]
            print(f"{event['seq']:>3} {kind}")
            if kind == "agent.user-input.requested":
                answer = allow(payload["requestId"])
                await send(connection, answer, answer["commandId"])
            elif kind == "agent.turn.completed":
                break
        if payload["status"] != "completed":
            sys.exit(f"The turn ended as {payload['status']}: {payload.get('error')}")
        if streamed != await replay(connection, 0, len(streamed)):
            sys.exit("The stream and the log differ.")
        print(f"The stream and replay gave the same {len(streamed)} events.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]).resolve()))
