import asyncio
import contextlib
import http.client
import json
import signal

import pytest

from longhaul.scripted.model import FAKE_KEY, INVALID_KEY, KEPT_REQUESTS, serve_model


@pytest.fixture
async def model():
    async with serve_model() as model:
        yield model


def user(content):
    return {"role": "user", "content": content}


def send(model, messages, key=FAKE_KEY, **more):
    connection = http.client.HTTPConnection(model.url.removeprefix("http://"), timeout=30)
    body = json.dumps({"model": "any", "messages": messages, **more})
    connection.request("POST", "/v1/messages", body, {"x-api-key": key, "connection": "close"})
    return connection.getresponse()


async def post(model, messages, **more):
    with await asyncio.to_thread(send, model, messages, **more) as response:
        return response.status, json.loads(await asyncio.to_thread(response.read))


async def test_the_echo_is_the_users_text_alone(model):
    texts = ["<system-reminder>a</system-reminder>", "Ada speaks.", "hello"]
    prompt = user([{"type": "text", "text": text} for text in texts])
    _, reply = await post(model, [prompt, {"role": "system", "content": "Today is Friday."}])
    assert reply["content"] == [{"type": "text", "text": "hello"}]


async def test_any_model_can_go_on_with_a_script():
    steps = [{"say": "a", "times": 2}, {"shell": "ls", "times": 2}, {"usage": {"tokens": 9}}]
    messages, replies = [user(json.dumps([*steps, {"say": "b"}]))], []
    for _ in range(3):
        async with serve_model() as model:
            _, reply = await post(model, messages)
        replies.append([block.get("text") or block["input"] for block in reply["content"]])
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1].get("id")}
        messages += [{"role": "assistant", "content": reply["content"]}, user([result])]
    assert replies == [["a", "a", {"command": "ls"}], [{"command": "ls"}], ["b"]]
    assert (reply["stop_reason"], reply["usage"]["input_tokens"]) == ("end_turn", 9)


@pytest.mark.parametrize(
    ("messages", "key", "status", "words"),
    [
        ([user("hello")], INVALID_KEY, 401, "x-api-key"),
        ([user('[{"say": "a"}, {"fail": "why"}]')], FAKE_KEY, 424, "why"),
        ([user('[{"say": 1}]')], FAKE_KEY, 424, "Step 1"),
        ([user('[{"rpc": "x-shop.lookup"}]')], FAKE_KEY, 424, "scripted provider"),
        ([{"role": "user"}], FAKE_KEY, 400, "content"),
        ([user(json.dumps([{"say": "a" * 999, "times": 10**6}]))], FAKE_KEY, 400, "Stream it"),
    ],
)
async def test_a_refusal_says_why(model, messages, key, status, words):
    got, reply = await post(model, messages, key=key)
    assert got == status
    assert words in reply["error"]["message"]


async def test_only_the_latest_requests_are_kept(model):
    for number in range(KEPT_REQUESTS + 1):
        await post(model, [user(str(number))])
    kept = [int(request["messages"][0]["content"]) for request in model.requests]
    assert kept == list(range(1, KEPT_REQUESTS + 1))


async def test_it_leaves_signals_alone_and_stops_in_the_middle_of_a_reply():
    before = signal.getsignal(signal.SIGTERM)
    async with serve_model() as model:
        response = await asyncio.to_thread(send, model, [user('[{"sleep": 600}]')], stream=True)
        assert signal.getsignal(signal.SIGTERM) is before
    with contextlib.closing(response), pytest.raises((http.client.IncompleteRead, ConnectionError)):
        await asyncio.to_thread(response.read)


@pytest.mark.parametrize(
    ("step", "called"),
    [
        ({"shell": "ls"}, "bash"),
        ({"tool": "greet"}, "desk_greet"),
        ({"tool": "read"}, "read"),
        ({"tool": "Bash"}, "unknown_Bash"),
    ],
)
async def test_a_step_calls_the_tool_that_the_request_offers(model, step, called):
    tools = [{"name": name} for name in ("bash", "desk_read", "read", "desk_greet")]
    _, reply = await post(model, [user(json.dumps([step]))], tools=tools)
    assert reply["content"][0]["name"] == called


@pytest.mark.parametrize("role", ["a title generator", "a context summarization agent"])
async def test_a_request_for_a_title_or_a_summary_plays_no_script(model, role):
    system = [{"type": "text", "text": f"You are {role}. Be brief."}]
    _, reply = await post(model, [user('[{"shell": "ls"}]')], system=system)
    assert reply["content"] == [{"type": "text", "text": "A scripted session"}]
