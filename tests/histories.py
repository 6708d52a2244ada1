"""Small histories in the agents' own formats, and what a session's log makes of one."""

import json

from longhaul_contracts import events


def claude(*entries):
    """Links each entry to the one before, unless it names a parent. Its id is its line number."""
    return [
        {"uuid": str(number), "parentUuid": str(number - 1) if number > 1 else None, **entry}
        for number, entry in enumerate(entries, 1)
    ]


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def assistant(block, reply=None, **more):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    return {"type": "assistant", "message": {"id": reply, "content": [block]}, **more}


def call(call_id, command="ls", **more):
    block = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
    return assistant(block, **more)


def result(call_id, output, **more):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": output}], **more)


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def message(role, text, **more):
    return item("message", role=role, content=[{"type": "input_text", "text": text}], **more)


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def written(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def outline(payloads):
    """The conversation, one short tuple for each thing that happened."""
    found = []
    for each in payloads:
        match each:
            case events.CommandReceived():
                found.append((each.body.mode, each.body.prompt))
            case events.MessageCompleted():
                found.append(("said", each.text))
            case events.ToolStarted():
                found.append((each.kind, each.input))
            case events.ToolCompleted():
                found.append((each.status, "" if each.status == "unknown" else each.output))
            case events.TurnCompleted():
                found.append(each.status)
    return found
