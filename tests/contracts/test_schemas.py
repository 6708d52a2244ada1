"""The generated schemas: that they are current, and true of what really travels."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from longhaul_contracts import events, frames, parsing, requests
from longhaul_contracts.errors import Refusal
from tests.installation import eventually
from tests.product import bootstrap, command, prompt

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/reference/messages.md"
SCHEMA = json.loads((ROOT / "contracts/schemas/protocol.schema.json").read_text())
ASYNCAPI = json.loads((ROOT / "contracts/schemas/asyncapi.json").read_text())


@cache
def validator(name):
    return Draft202012Validator({"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{name}"})


def follow(reference):
    file, _, pointer = reference["$ref"].partition("#/")
    found = {"": ASYNCAPI, "./protocol.schema.json": SCHEMA}[file]
    for part in pointer.split("/"):
        found = found[part]
    return follow(found) if "$ref" in found else found


def operation_on(subject):
    [operation] = [
        each
        for each in ASYNCAPI["operations"].values()
        if re.fullmatch(re.sub(r"\{\w+\}", "[^.]+", follow(each["channel"])["address"]), subject)
    ]
    return operation


def described(operation, message):
    """The name of the operation's one message that this is, with the headers that it lists."""
    value = json.loads(message.data)
    listed = {each["$ref"].rpartition("/")[2]: follow(each) for each in operation["messages"]}
    names = [name for name in listed if validator(name).is_valid(value)]
    assert len(names) == 1, (message.subject, value)
    headers = listed[names[0]].get("headers")
    assert set(message.headers or ()) <= set(follow(headers)["properties"] if headers else ())
    return names[0]


def test_what_is_generated_is_current(tmp_path):
    page, folder = Path(shutil.copy(PAGE, tmp_path)), tmp_path / "schemas"
    page.write_text(re.sub(r"(?s)(<!-- table: \w+ -->\n).*?(<!--)", r"\1\2", page.read_text()))
    argv = [sys.executable, "-m", "longhaul_contracts.schemas", folder, "--page", page]
    subprocess.run(argv, check=True)
    fresh = {each.name: each.read_text() for each in (page, *folder.iterdir())}
    kept = {each.name: each.read_text() for each in (PAGE, *ROOT.glob("contracts/schemas/*"))}
    del kept["openapi.json"]  # The gateway's tests check that one.
    assert [name for name in fresh | kept if fresh.get(name) != kept.get(name)] == [], (
        "Run `make schemas`."
    )


def test_the_schema_is_valid_and_covers_every_frame_and_event():
    Draft202012Validator.check_schema(SCHEMA)
    models = [each for each in vars(frames).values() if "kind" in getattr(each, "model_fields", ())]
    kinds = {each.__name__ for each in models} | {"DurableEvent", "EphemeralEvent"}
    assert {each["$ref"].rpartition("/")[2] for each in SCHEMA["oneOf"]} == kinds
    assert kinds <= set(ASYNCAPI["components"]["messages"])
    for message in ASYNCAPI["components"]["messages"].values():
        assert follow(message["payload"])["type"] == "object"
    assert all(f'"{name}"' in json.dumps(SCHEMA) for name in events.DURABLE | events.EPHEMERAL)


def test_only_agent_state_may_be_null():
    nullable = [
        (name, field)
        for name, definition in SCHEMA["$defs"].items()
        for field, schema in definition.get("properties", {}).items()
        if "null" in json.dumps(schema)
    ]
    assert nullable == [("Attached", "agentState")]


async def test_all_that_travels_in_a_real_session_is_as_described(installation, product):
    await installation.start()
    published = []

    async def note(message):
        published.append(message)

    for channel in ("cmd", "ack", "event", "live"):
        await product.nats.subscribe(f"longhaul.default.{channel}.s", cb=note)
    script = [
        {"think": "hm"},
        {"shell": "seq 50000"},
        {"ask": "Which?", "options": ["a", "b"]},
        {"usage": {"tokens": 9, "usd": 0.02}},
    ]
    user = {"id": "u", "name": "Ada", "senderContext": {"kind": "slack", "mention": "@ada"}}
    await product.bind(labels={"team": "a"})
    await product.send(command("c1", {**prompt(script), "user": user}, seq=1))
    for count, answers in enumerate([{"decision": ["allow"]}, {"q1": ["a"]}], 1):
        await product.logged("agent.user-input.requested", count)
        body = {"type": "agent.respond-user-input", "requestId": f"r{count}", "answers": answers}
        assert (await product.send(command(f"a{count}", body)))["status"] == "received"
    await product.logged("agent.turn.completed")
    await product.send(command("c2", prompt([{"fail": "no"}])))
    await product.logged("agent.turn.completed", 2)
    await product.send(command("c3", {"type": "agent.stop-task", "taskId": "none"}))
    await product.publish(bootstrap(labels={"team": "a"}), headers={"Longhaul-Correlation-Id": "x"})
    assert (await product.answer())["agentRun"] == {"status": "attached", "agentState": "error"}
    await product.send({"kind": "event.ack", "highWaterMark": 10**6})

    log = await product.log()
    [overflow] = [each["body"]["overflow"] for each in log if "overflow" in each["body"]]
    asked = [
        ("replay.s", {"after": 0}),
        ("replay.nobody", {"after": 0}),
        ("query.session", {"sessionId": "s"}),
        ("query.sessions", {"limit": 1}),
        ("query.workers", {}),
        ("grant.s", {"get": overflow["ref"]}),
    ]
    names = set()
    for name, request in asked:
        subject = f"longhaul.default.{name}"
        operation = operation_on(subject)
        validator(operation["messages"][0]["$ref"].rpartition("/")[2]).validate(request)
        reply = await product.nats.request(subject, json.dumps(request).encode(), timeout=10)
        names.add(described(operation["reply"], reply))

    def on(channel):
        return [each for each in published if each.subject.split(".")[2] == channel]

    await eventually(lambda: len(on("event")) >= len(log))
    names |= {described(operation_on(each.subject), each) for each in published}
    assert names == {
        *("Bootstrap", "Command", "EventAck", "RuntimeState", "CommandAck", "FrameRejected"),
        *("DurableEvent", "EphemeralEvent", "ReplayPage", "Failed", "Grant"),
        *("SessionSummary", "SessionsPage", "WorkersPage"),
    }
    live = {json.loads(each.data)["body"]["type"] for each in on("live")}
    assert live >= {name for name in events.EPHEMERAL if name.endswith(".delta")}


async def test_the_references_example_runs_a_turn(installation, product):
    page = (ROOT / "docs/protocol.md").read_text()
    await installation.start()
    example = json.loads(re.search(r"(?s)```json\n(.*?)```", page)[1])
    Draft202012Validator(SCHEMA).validate(example)
    assert (await product.send(example, "fix-42"))["kind"] == "runtime.state"
    [turn] = await product.logged("agent.turn.completed", session="fix-42")
    assert (turn["turnId"], turn["status"], turn["commandIds"]) == ("t1", "completed", ["c1"])


def response(**result):
    return {"kind": "rpc.response", "requestId": "r", "result": result}


def agent(**fields):
    return bootstrap(agent={"provider": "claude", **fields})


def sender(**context):
    return command("c", {**prompt(), "user": {"id": "u", "name": "n", "senderContext": context}})


@pytest.mark.parametrize(
    ("model", "value", "valid"),
    [
        (frames.Command, command("c", {**prompt(), "extensions": {"a": None}}), True),
        (frames.Command, {"commandId": "c", "body": prompt()}, False),
        (frames.Command, {**command("c"), "commandSeq": None}, False),
        (frames.Command, command("c", seq=2**53), False),
        (frames.Command, command("c", {"taskId": "t"}), False),
        (frames.Command, sender(kind="application"), True),
        (frames.Command, sender(), False),
        (frames.RpcResponse, response(status="ok", value=None), True),
        (frames.RpcResponse, response(value=1), False),
        (frames.Bootstrap, agent(env={"A": "b"}, mcpServers={"m": {"command": "x"}}), True),
        (frames.Bootstrap, agent(env={"A B": "c"}), False),
        (frames.Bootstrap, agent(mcpServers={"m": {"command": "x", "url": "y"}}), False),
        (frames.Bootstrap, agent(reasoning_effort="low"), False),
        (requests.GrantRequest, {}, False),
    ],
)
def test_the_schema_and_the_parser_agree(model, value, valid):
    try:
        parsed = bool(parsing.validate(model, value))
    except Refusal:
        parsed = False
    assert (validator(model.__name__).is_valid(value), parsed) == (valid, valid)


@pytest.mark.parametrize(
    ("body", "valid"),
    [
        ({"type": "product.order.placed", "payload": [1, None]}, True),
        ({"type": "product.X", "payload": {}}, False),
        ({"type": "agent.turn.started", "payload": {"turnId": "t1", "commandId": "c"}}, True),
        ({"type": "agent.turn.started", "payload": {"turnId": "t1"}}, True),
        ({"type": "agent.turn.started", "payload": {"commandId": "c"}}, False),
        ({"type": "supervisor.heartbeat", "payload": {"worker": "w"}}, False),
    ],
)
def test_a_durable_events_payload_must_fit_its_type(body, valid):
    assert validator("DurableBody").is_valid(body) == valid


@pytest.mark.parametrize(
    "frame",
    [
        frames.RpcRequest(request_id="r", method="x-shop.lookup", deadline_ms=1, body=None),
        frames.RpcResponse(request_id="r", result=frames.RpcOk(value=None)),
        frames.RuntimeState(
            last_received_command_seq=0,
            next_event_seq=1,
            agent_run=frames.Attached(agent_state=None),
        ),
    ],
)
def test_a_required_null_is_written(frame):
    Draft202012Validator(SCHEMA).validate(json.loads(frame.encode()))
