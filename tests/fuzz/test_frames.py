"""Whatever a product sends is refused in words that fit a frame, or is stored as it was read."""

from datetime import UTC, datetime

import pytest
from hypothesis import given

from longhaul.binder import parse
from longhaul.binder.config import BinderConfig
from longhaul.encryption import Keyring
from longhaul.settings import Pool
from longhaul_contracts import envelope, limits, parsing
from longhaul_contracts.errors import Refusal
from longhaul_contracts.frames import RpcResponse
from longhaul_contracts.reports import UsageQuery
from longhaul_contracts.requests import GrantRequest, Replay, SessionsQuery
from longhaul_contracts.rpc import ToolResult
from longhaul_contracts.subjects import SessionKey
from longhaul_contracts.tokens import CreateToken
from longhaul_contracts.transcripts import TranscriptQuery
from tests.fuzz.damage import damaged, dumped, swept, tries
from tests.product import bootstrap, command, prompt

SHA256 = "0" * 64
TIME = "2026-01-31T09:30:00.000Z"
FILE = {"filename": "f", "mediaType": "text/plain", "byteSize": 1, "sha256": SHA256}
PROMPT = {
    **prompt(),
    "attachments": [{"attachmentId": "a", "ordinal": 0, **FILE}],
    "user": {"id": "u", "name": "Ada", "senderContext": {"kind": "slack", "mention": "@a"}},
    "contextFiles": ["a"],
    "outputSchema": {"properties": {"a": {"pattern": "^a", "maxLength": 3}, "b": {"$ref": "#"}}},
    "extensions": {"a": [1]},
}
ANSWER = {"type": "agent.respond-user-input", "requestId": "r", "answers": {"q": ["allow"]}}
BOOTSTRAP = bootstrap(
    agent={
        "provider": "claude",
        "cwd": "a",
        "model": "m",
        "env": {"A": "b"},
        "mcpServers": {"m": {"command": "c", "args": ["a"]}, "n": {"url": "u", "headers": {}}},
        "turnTimeoutSeconds": 60,
    },
    repositories=[{"root": "a", "url": "https://example.com/a", "push": {"branch": "b"}}],
    profile={"name": "p", "version": 1, "data": {"a": 0.5}},
    policy={"allow": ["read(**)"], "deny": ["shell(rm *)"], "expireSeconds": 1},
    budget={"turn": {"seconds": 1}, "group": {"id": "g", "tokens": 1}},
    guards={"stuck": {"warn": 1, "block": 2}},
    tools=[{"name": "t", "description": "", "inputSchema": {"type": "object"}}],
    serves=["x-p.method"],
    labels={"a": "b"},
    forkFrom={"sessionId": "p", "seq": 1},
    initialCommand={"commandId": "c", "commandSeq": 1, "body": prompt()},
)
FRAMES = [
    {**BOOTSTRAP, "credentials": {"KEY": "secret"}, "gitToken": {"token": "t", "expiresAt": TIME}},
    command("c", PROMPT, seq=1),
    command("c", ANSWER),
    command("c", {"type": "agent.configure", "model": "m", "limits": {"cpus": 0.5}}),
    {"kind": "event.ack", "highWaterMark": 1},
]
FAILED = {"status": "error", "error": {"code": "a.b", "message": "", "retryable": True}}
REQUESTS = {
    RpcResponse: {"kind": "rpc.response", "requestId": "r", "result": FAILED},
    ToolResult: {"content": [{"type": "text", "text": "a"}], "isError": False},
    GrantRequest: {"put": {"sha256": SHA256, "byteSize": 1}},
    Replay: {"after": 0, "limit": 1},
    SessionsQuery: {"state": "idle", "labels": {"a": "b"}, "cursor": 1},
    TranscriptQuery: {"sessionId": "s", "before": TIME},
    UsageQuery: {"by": ["label:a"], "since": "2026-01-01", "until": "2026-01-31"},
    CreateToken: {"name": "n", "sha256": SHA256, "scopes": ["read"], "expiresAt": TIME},
}
RULES = BinderConfig({"default": Pool()}, Keyring(["0" * 43 + "="]))


def outcomes(data):
    """The refusals and the events that the binder makes of a frame."""
    try:
        frame = parsing.load(data)
        found = parse.read(SessionKey("t", "s"), data, frame, datetime.now(UTC), {}, RULES)
    except Refusal as refusal:
        return [refusal]
    match found:
        case parse.Incoming(proposal=event) | parse.Bootstrapping(binding=Refusal() as event):
            return [event]
        case parse.Bootstrapping(binding=binding):
            initial = binding.initial and binding.initial.proposal
            return list(filter(None, [binding.bound, binding.objection, initial]))
    return []


def check_refusal(refusal):
    assert 1 <= len(refusal.detail.encode().decode()) <= limits.DETAIL_CHARS


def check_frame(data):
    for each in outcomes(data):
        if isinstance(each, Refusal):
            check_refusal(each)
        else:
            stored = envelope.encode_durable(1, TIME, envelope.encode_body(each))
            assert envelope.decode_event(stored).payload == each


def check_request(model, data):
    try:
        parsed = parsing.parse(model, data)
    except Refusal as refusal:
        check_refusal(refusal)
    else:
        assert parsing.parse(model, parsed.encode()) == parsed


def test_the_samples_are_valid():
    found = [type(each).__name__ for frame in FRAMES for each in outcomes(dumped(frame).encode())]
    assert found == ["SessionBound", *["CommandReceived"] * 4]
    for model, sample in REQUESTS.items():
        parsing.validate(model, sample)


def test_a_frame_with_an_odd_value():
    for data in swept(FRAMES, 500):
        check_frame(data)


@tries(100)
@given(damaged(FRAMES))
def test_a_damaged_frame(data):
    check_frame(data)


@pytest.mark.parametrize("model", REQUESTS)
def test_a_request_with_an_odd_value(model):
    for data in swept([REQUESTS[model]], 100):
        check_request(model, data)


@tries(50)
@given(damaged(list(REQUESTS.values())))
def test_a_damaged_request(data):
    for model in REQUESTS:
        check_request(model, data)
