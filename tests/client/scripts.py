"""Plays reverse calls to a client through the `scripted` provider, and reads their outcomes."""

import json

from longhaul_contracts import events


async def scripted(client, session_id=None, **arguments):
    return await client.open(session_id, agent="scripted", policy={"allow": ["*"]}, **arguments)


async def play(session, *steps):
    return await session.prompt(json.dumps(steps))


async def outcomes(turn):
    """For a tool, its status and output. For a method, its value, or its code and message."""
    found = []
    async for event in turn:
        match event.payload:
            case events.ToolCompleted(status=status, output=output):
                found.append((status, output))
            case events.MessageCompleted(text=text):
                result = json.loads(text)
                error = result.get("error")
                found.append((error["code"], error["message"]) if error else result["value"])
    return found
