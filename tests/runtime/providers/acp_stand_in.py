"""Stands in for an ACP agent. A prompt is a JSON list of what to do; any other is echoed whole.

Its argument is a JSON object of its capabilities.
"""

import itertools
import json
import os
import sys
import time
import urllib.request

ids = itertools.count(1)


def send(**frame):
    print(json.dumps(frame), flush=True)


def update(kind, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def request(method, params):
    send(id=(request_id := next(ids)), method=method, params={"sessionId": "s", **params})
    return next(each for each in frames if each.get("id") == request_id and "method" not in each)


def use(tool):
    [server] = servers
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    headers = {each["name"]: each["value"] for each in server["headers"]}
    headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    asked = urllib.request.Request(server["url"], json.dumps(call).encode(), headers)
    with urllib.request.urlopen(asked) as response:
        [block] = json.loads(response.read().partition(b"data:")[2])["result"]["content"]
    return block["text"]


def play(blocks):
    if not blocks[-1]["text"].startswith("["):
        say("|".join(each["text"] for each in blocks))
        return {"result": {"stopReason": "end_turn"}}
    for step in json.loads(blocks[-1]["text"]):
        match step:
            case ["say", text, times]:
                say(text * times)
            case ["update", kind, fields]:
                update(kind, **fields)
            case ["request", method, params]:
                response = request(method, params)
                say(json.dumps(response.get("result") or response["error"]["code"]))
            case ["measure", tool]:
                say(f"{len(use(tool))} ")
            case ["respond", response]:
                return response
            case ["print", text]:
                print(text, flush=True)
            case ["exit", code]:
                sys.exit(code)
            case ["hang"]:
                time.sleep(600)
    return {"result": {"stopReason": "end_turn"}}


print("Welcome to the stand-in.", flush=True)
print(f"last words, with {os.environ.get('SOME_KEY')}", file=sys.stderr, flush=True)
frames = map(json.loads, sys.stdin)
for frame in frames:
    match frame.get("method"):
        case "initialize":
            able = json.loads(sys.argv[1])
            send(id=frame["id"], result={"protocolVersion": 1, "agentCapabilities": able})
        case "session/new":
            servers = frame["params"]["mcpServers"]
            send(id=frame["id"], result={"sessionId": "s"})
        case "session/load":
            say("replayed")
            send(id=frame["id"], result=None)
        case "session/prompt":
            send(id=frame["id"], **play(frame["params"]["prompt"]))
        case str() if "id" in frame:
            send(id=frame["id"], error={"code": -32601, "message": "No such method"})
