"""The strict reading of what products send."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longhaul_contracts import limits, parsing
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.frames import Bootstrap, Command, RpcResponse
from longhaul_contracts.requests import GrantRequest
from tests.product import bootstrap, command, prompt


def encoded(frame):
    return frame if isinstance(frame, bytes) else json.dumps(frame).encode()


def refusal(frame, model=Command):
    with pytest.raises(Refusal) as raised:
        parsing.parse(model, encoded(frame))
    return raised.value


def prompted(**fields):
    return command("c", {**prompt(), **fields})


def extended(json_text):
    return encoded(prompted(extensions={"x": "HERE"})).replace(b'"HERE"', json_text.encode())


def attachment(ordinal, name):
    fields = {"filename": "f", "mediaType": "text/plain", "byteSize": 1, "sha256": "0" * 64}
    return {"attachmentId": name, "ordinal": ordinal, **fields}


USER = {"id": "u", "name": "Ada"}


@pytest.mark.parametrize(
    ("frame", "detail"),
    [
        ({"commandId": "c", "body": prompt()}, "kind: is required"),
        ({"kind": "command", "body": prompt()}, "commandId: is required"),
        (command("c", {"mode": "queue"}), "body.type: is required"),
        (command("c", {"type": "agent.dance"}), "body.type: must be one of 'agent.send-prompt'"),
        (prompted(user={**USER, "senderContext": {}}), "body.user.senderContext.kind: is required"),
        ({"kind": "command", "command_id": "c", "body": prompt()}, "command_id: is not a known"),
        (prompted(user={**USER, "git_email": "a"}), "body.user.git_email: is not a known field"),
        ({**command("c"), "commandSeq": None}, "commandSeq: cannot be null"),
        (prompted(user={**USER, "email": None}), "body.user.email: cannot be null"),
        (prompted(prompt=None), "body.prompt: should be a valid string"),
        (command("c", seq="1"), "commandSeq: should be a valid integer"),
        (command("c", seq=True), "commandSeq: should be a valid integer"),
        (command("c", seq=1.0), "commandSeq: should be a valid integer"),
        (prompted(prompt=" \n"), "body: prompt is blank"),
        (prompted(attachments=[attachment(0, " ")]), "body.attachments.0.attachmentId: is blank"),
        (prompted(attachments=[attachment(1, "a")]), "body.attachments: each ordinal"),
        (prompted(contextFiles=[".."]), "body.contextFiles: a reference cannot"),
        (prompted(extensions={"x": "y" * limits.OPAQUE_BYTES}), "body.extensions: is over 32 KiB"),
        (prompted(prompt="\ud83d"), "body.prompt: holds half of a surrogate pair"),
        (prompted(extensions={"\udc00": 1}), "body.extensions: holds half of a surrogate pair"),
        (extended(str(2**53)), "body.extensions.x: is beyond 2^53 - 1"),
        (extended(str(-(2**53))), "body.extensions.x: is beyond 2^53 - 1"),
        (extended("9" * 5000), "body.extensions.x: is beyond 2^53 - 1"),
        (extended("NaN"), "body.extensions.x: is not a finite number"),
        (extended("1e999"), "body.extensions.x: is not a finite number"),
        (b"[" * 100_000, "frame: is nested more than 64"),
        (b"[]", "frame: must be a JSON object"),
        (b"", "frame: is not UTF-8 JSON"),
        (json.dumps(command("c")).encode("utf-16"), "frame: is not UTF-8 JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_at_fault(frame, detail):
    assert refusal(frame).detail.startswith(detail)


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"repositories": [{"root": "a", "url": None}]}, "body.repositories.0.url: cannot be null"),
        ({"repositories": [{"root": "a/../.."}]}, 'body.repositories.0.root: cannot hold ".."'),
        ({"agent": {"provider": "claude", "model": "a\0"}}, "body.agent.model: holds a NUL"),
        ({"initialCommand": {"commandId": "c", "body": {}}}, "body.initialCommand.body.type: is"),
    ],
)
def test_a_bootstraps_refusal_names_the_field_at_fault(fields, detail):
    assert refusal(bootstrap(**fields), Bootstrap).detail.startswith(detail)


def test_a_refusal_does_not_quote_a_secret():
    frame = {**bootstrap(), "credentials": {"KEY": ["hunter2"]}}
    assert str(refusal(frame, Bootstrap)) == (
        "credentials.KEY: should be a valid string (longhaul.invalid-frame)"
    )


def test_nesting_may_reach_64_levels_but_not_65():
    def nested(levels):  # The frame, its body and `extensions` are three of them.
        return extended("[" * (levels - 3) + "]" * (levels - 3))

    assert parsing.parse(Command, nested(64)).body.extensions
    assert refusal(nested(65)).detail == "body.extensions.x.0: is nested more than 64 levels deep"


def test_a_frame_may_reach_its_size_limit_but_not_pass_it():
    data = encoded(command("c")).ljust(limits.FRAME_BYTES)
    assert parsing.parse(Command, data).command_id == "c"
    assert refusal(data + b" ").code == Code.FRAME_TOO_LARGE


def test_what_is_accepted_is_written_back_unchanged():
    extensions = {"none": None, "snake_case": [2**53 - 1, 1 - 2**53, 0.5]}
    frame = prompted(prompt="a\0\r\n\u2028😀", extensions=extensions)
    assert json.loads(parsing.parse(Command, encoded(frame)).encode()) == frame


def test_a_byte_order_mark_and_crlf_are_accepted():
    data = json.dumps(command("c"), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert json.loads(parsing.parse(Command, data).encode()) == command("c")


_INITIAL = {
    "commandId": "c",
    "body": {
        **prompt(),
        "attachments": [attachment(0, "a")],
        "user": {**USER, "senderContext": {"kind": "slack", "mention": "@a"}},
    },
}
_AGENT = {"provider": "claude", "cwd": "a", "env": {"A": "b"}, "mcpServers": {"m": {"url": "u"}}}
SAMPLES = [
    (Bootstrap, bootstrap(agent=_AGENT, initialCommand=_INITIAL, budget={"turn": {"usd": 1}})),
    (Command, prompted(contextFiles=["a"], extensions={"a": 1})),
    (
        RpcResponse,
        {"kind": "rpc.response", "requestId": "r", "result": {"status": "ok", "value": 1}},
    ),
    (GrantRequest, {"put": {"sha256": "0" * 64, "byteSize": 1}}),
]
TEXT = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["type", "kind", "status", "ok", "slack", "agent.send-prompt", "\ud800", "\0", "é" * 600]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@st.composite
def damaged(draw):
    """Random input rarely gets past the first check, so most cases start from a good frame."""
    model, frame = draw(st.sampled_from(SAMPLES))
    frame = copy.deepcopy(frame)
    target = draw(st.sampled_from(list(containers(frame))))
    if isinstance(target, list):
        target.append(draw(JSON))
    else:
        target[draw(st.sampled_from(list(target)) | TEXT)] = draw(JSON)
    data = encoded(frame)
    match draw(st.sampled_from(["field", "field", "field", "splice", "bytes", "json"])):
        case "splice":
            at = draw(st.integers(0, len(data)))
            data = data[:at] + draw(st.binary(max_size=4)) + data[at + 1 :]
        case "bytes":
            data = draw(st.binary())
        case "json":
            data = encoded(draw(JSON))
    return model, data


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(damaged())
def test_any_input_gives_a_model_or_a_refusal_that_fits_a_frame(case):
    model, data = case
    try:
        parsed = parsing.parse(model, data)
    except Refusal as error:
        detail = error.detail.encode().decode()
    else:
        assert parsing.parse(model, parsed.encode()) == parsed
        return
    assert 1 <= len(detail) <= 240
