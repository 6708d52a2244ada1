"""Any history is refused, or gives entries that the binder accepts and the log can hold."""

import asyncio
import io

import pytest
from hypothesis import given

from longhaul.binder.bootstrap import adoptions
from longhaul.client import histories
from longhaul_contracts import envelope
from longhaul_contracts.errors import Refusal
from tests.fuzz.damage import damaged, dumped, replaced, swept, tries
from tests.histories import assistant, call, claude, event, item, result, user

TEXT = [{"type": "text", "text": "a"}]
HISTORIES = [
    claude(user("hello"), call("c", reply="m"), result("c", TEXT), assistant("hi", reply="n")),
    claude(
        user([{"type": "image", "text": "a"}]),
        assistant({"type": "thinking", "thinking": "a"}),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "b"}},
        assistant("overloaded", isApiErrorMessage=True),
    ),
    [
        {"type": "compacted", "payload": {"message": "a"}, "ordinal": 0},
        item("function_call", call_id="c", name="shell", arguments='{"cmd": "ls"}'),
        event("item_completed", item={"id": "c", "status": "failed"}),
        item("function_call_output", call_id="c", output="Exit code: 1"),
        item("web_search_call", action={}),
        event("task_complete", error={"message": "a"}),
    ],
    [
        event("task_started"),
        item("message", role="user", content=TEXT, id="i"),
        item("reasoning", summary=TEXT),
        item("message", role="user", content=TEXT),
        event("thread_rolled_back", num_turns=0),
    ],
    claude(
        user("<command-name>/fix</command-name><command-args>a</command-args>"),
        user(TEXT, isMeta=True),
        {"type": "system", "subtype": "local_command", "content": "<bash-stdout></bash-stdout>"},
        assistant("hi"),
    ),
    [
        {"id": "i", "timestamp": "t", "instructions": "a"},
        event("entered_review_mode", prompt="a"),
        event("agent_message", message="a"),
        event("item_completed", item={"type": "UserMessage", "content": TEXT}),
        {"session": {}, "items": [{"type": "local_shell_call", "id": "c", "action": {}}]},
        {"type": "function_call_output", "call_id": "c", "output": {"content": "a"}},
    ],
]


class Store(dict):
    async def put(self, file):
        data = file.read()
        self[len(data)] = data


def lines(records):
    return "".join(f"{dumped(each)}\n" for each in records)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("history") / "history.jsonl"


def check_history(path, data):
    """The history, unless it is refused."""
    path.write_bytes(data)
    try:
        history = histories.read(path)
    except Refusal:
        return None
    with history:
        asyncio.run(history.upload(store := Store()))
    dumped(history.skipped).encode()
    for payload in adoptions._events(io.BytesIO(store[history.stored.byte_size])):
        stored = envelope.encode_durable(1, "", envelope.encode_body(payload))
        assert envelope.decode_event(stored).payload == payload
    return history


def test_the_samples_are_valid(path):
    assert [check_history(path, lines(each).encode()).skipped for each in HISTORIES] == [[]] * 6


def test_an_empty_list_for_an_id(path):
    data = replaced(HISTORIES[0], (1, "message", "id"), "[]", lines)
    data += lines([{"type": "system", "uuid": "last", "parentUuid": None, "logicalParentUuid": []}])
    assert check_history(path, data.encode()).prompts == 1


def test_a_history_with_an_odd_value(path):
    for data in swept(HISTORIES, 200, dump=lines):
        check_history(path, data)


@tries(60)
@given(damaged(HISTORIES, dump=lines))
def test_a_damaged_history(path, data):
    check_history(path, data)
