import asyncio
import base64
import contextlib
import http.client
import json
import signal
from collections import Counter

import pytest

from longhaul.scripted import notes
from longhaul.scripted.model import FAKE_KEY, INVALID_KEY, KEPT_REQUESTS, Faults, serve_model

BASH = [{"name": "Bash"}]


@pytest.fixture
async def model():
    async with serve_model() as model:
        yield model


def user(content):
    return {"role": "user", "content": content}


def script(*steps):
    return user(json.dumps(steps))


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def call(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {}}


def result(call_id, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def png(width, media_type="image/png"):
    data = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + width.to_bytes(4) + (1).to_bytes(4)
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def answered(reply, content="ok"):
    calls = [each for each in reply["content"] if each["type"] == "tool_use"]
    return [assistant(*reply["content"]), user([result(each["id"], content) for each in calls])]


def send(model, messages, key=FAKE_KEY, **more):
    connection = http.client.HTTPConnection(model.url.removeprefix("http://"), timeout=30)
    body = json.dumps({"model": "any", "messages": messages, **more})
    connection.request("POST", "/v1/messages", body, {"x-api-key": key, "connection": "close"})
    return connection.getresponse()


async def post(model, messages, **more):
    with await asyncio.to_thread(send, model, messages, **more) as response:
        return response.status, json.loads(await asyncio.to_thread(response.read))


async def streamed(model, messages, **more):
    """The status, the `retry-after` header, and the events."""
    with await asyncio.to_thread(send, model, messages, stream=True, **more) as response:
        lines = (await asyncio.to_thread(response.read)).decode().split("\n")
    events = [json.loads(each[6:]) for each in lines if each.startswith("data: ")]
    return response.status, response.getheader("retry-after"), events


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
            _, reply = await post(model, messages, tools=BASH)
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
        ([user('[{"tool": "Grep"}]')], FAKE_KEY, 424, "calls Grep, which the agent does not offer"),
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
        ({"tool": "Nothing", "force": True}, "Nothing"),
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


HI, TEXT = user("hi"), {"type": "text", "text": "so"}
MISTAKES = {
    "without `tool_result`": [HI, assistant(call("a"), call("b")), user([result("a")])],
    "immediately after": [HI, assistant(call("a")), user([TEXT, result("a")])],
    "immediately after: a": [HI, assistant(call("a"))],
    "unexpected `tool_use_id`": [HI, assistant(TEXT), user([result("a")])],
    "a single result": [HI, assistant(call("a")), user([result("a"), result("a")])],
    "must be unique": [HI, *[assistant(call("a")), user([result("a")])] * 2],
    "should match pattern": [HI, assistant(call("a.b")), user([result("a.b")])],
    "cannot be empty": [HI, assistant(call("a")), user([result("a", "", is_error=True)])],
    "non-whitespace": [user([{"type": "text", "text": " "}])],
    "non-empty content": [HI, assistant(), HI],
    "end with a user message": [HI, assistant(TEXT)],
    "8000 pixels": [HI, assistant(call("a")), user([result("a", [png(8001)])])],
    "provided media type": [user([png(1, "image/jpeg")])],
    "cache_control": [user([{**TEXT, "cache_control": {"type": "ephemeral"}}] * 5)],
    "surrogate": [user("\ud83d")],
    "not found in available tools": [
        HI,
        assistant(call("a")),
        user([result("a", [{"type": "tool_reference", "tool_name": "Gone"}])]),
    ],
}


async def test_what_the_real_api_refuses_is_refused_and_listed(model):
    for words, messages in MISTAKES.items():
        status, reply = await post(model, messages)
        assert (status, reply["error"]["message"]) == (400, model.refusals[-1])
        assert words in model.refusals[-1]
    joined = [HI, assistant(TEXT), assistant(call("a")), user([result("a")]), user([png(8000)])]
    assert (await post(model, joined))[0] == 200
    assert len(model.refusals) == len(MISTAKES)


async def test_thinking_must_come_back_as_it_was_signed(model):
    messages = [script({"think": "The key is abc."}, {"shell": "ls"})]
    messages += answered((await post(model, messages, tools=BASH))[1])
    async with serve_model() as other:
        assert (await post(other, messages))[0] == 200
    messages[1]["content"][0]["thinking"] = "The key is ***."
    assert (await post(model, messages))[0] == 400
    assert model.refusals == ["messages.1.content.0: Invalid `signature` in `thinking` block"]


async def test_thinking_as_an_earlier_release_signed_it_is_accepted(model):
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": "scripted"}
    messages = [script({"think": "Hmm."}), assistant(thought), script({"say": "again"})]
    assert (await post(model, messages))[0] == 200


async def test_a_deferred_tool_is_loaded_before_it_is_called(model):
    listing = "The following deferred tools are now available via ToolSearch:\nmcp__desk__greet\n"
    messages = [script({"say": "once"}, {"tool": "greet"}), {"role": "system", "content": listing}]
    tools = [{"name": "ToolSearch"}]
    _, reply = await post(model, messages, tools=tools)
    assert reply["content"][1]["input"] == {"query": "select:mcp__desk__greet"}

    _, failure = await post(model, [*messages, *answered(reply, "Denied.")], tools=tools)
    assert "mcp__desk__greet, which the agent does not offer" in failure["error"]["message"]

    tools.append({"name": "mcp__desk__greet", "defer_loading": True})
    messages += answered(reply, [{"type": "tool_reference", "tool_name": "mcp__desk__greet"}])
    _, reply = await post(model, messages, tools=tools)
    assert [each["name"] for each in reply["content"]] == ["mcp__desk__greet"]


async def test_after_a_move_only_the_parallel_calls_that_never_started_are_made(model):
    prompt = script({"parallel": [{"shell": each} for each in "abc"]}, {"say": "done"})
    _, reply = await post(model, [prompt], tools=BASH)
    a, b, _ = (each["id"] for each in reply["content"])
    messages = [prompt, user(notes.bookmark([b], [a]))]
    _, reply = await post(model, messages, tools=BASH)
    assert [each["input"]["command"] for each in reply["content"]] == ["a", "c"]
    _, reply = await post(model, [*messages, *answered(reply)], tools=BASH)
    assert reply["content"] == [{"type": "text", "text": "done"}]


async def test_a_parallel_call_that_was_put_off_is_made_again(model):
    messages = [script({"parallel": [{"shell": "a"}, {"shell": "b"}]})]
    messages += answered((await post(model, messages, tools=BASH))[1])
    messages[2]["content"][1]["content"] = "This call did not run. Make it again after that one."
    _, reply = await post(model, messages, tools=BASH)
    assert [each["input"] for each in reply["content"]] == [{"command": "b"}]


async def test_each_conversation_meets_a_scripts_faults_once_in_each_turn(model):
    faults = {"refuse": 429, "retryAfter": 2, "times": 2}, {"refuse": 529}, {"cut": True}
    prompt = script({"say": "a"}, *faults, {"say": "b"})
    for session, messages in [(1, [prompt]), (2, [prompt]), (1, [prompt, assistant(TEXT), prompt])]:
        tries = [await streamed(model, messages, metadata={"user_id": session}) for _ in range(5)]
        assert [each[:2] for each in tries[:3]] == [(429, "2"), (429, "2"), (529, None)]
        cut, whole = ([each["type"] for each in events] for _, _, events in tries[3:])
        assert (cut, whole[-1]) == (whole[:4], "message_stop")
    assert model.refusals == []


@pytest.mark.parametrize(("kept", "rest"), [("begun", ["whole"]), ("beg", ["begun", "whole"])])
async def test_a_reply_that_was_cut_goes_on_after_the_texts_that_were_kept(model, kept, rest):
    prompt = script({"think": "Hmm."}, {"say": "begun"}, {"say": "whole"})
    asking = user("<system-reminder>Your response above was cut off mid-stream.</system-reminder>")
    _, reply = await post(model, [prompt, assistant({**TEXT, "text": kept}), asking])
    assert [each["text"] for each in reply["content"] if "text" in each] == rest


async def test_a_slow_message_comes_in_small_pieces(model):
    *_, events = await streamed(model, [script({"say": "abcdef", "seconds": 0.5})])
    assert [each["delta"]["text"] for each in events[2:-3]] == ["abc", "def"]


async def test_a_share_of_all_requests_fails_as_the_seed_has_it():
    runs = []
    for seed in (1, 1, 2):
        async with serve_model(faults=(faults := Faults(share=0.5, seed=seed))) as model:
            tries = [
                await streamed(model, [script({"shell": "ls"})], tools=BASH) for _ in range(30)
            ]
        ends = {"message_stop": "served", "message_delta": "late", "content_block_stop": "late"}
        runs.append([ends.get(x[-1]["type"], "cut") if x else status for status, _, x in tries])
        assert faults.counts == Counter(runs[-1])
        assert faults.counts.keys() == {429, 529, "cut", "served"}
    assert runs[0] == runs[1] != runs[2]
    with pytest.raises(ValueError, match="from 0 to 1"):
        Faults(share=20)


async def test_a_script_goes_on_from_the_summary_of_a_conversation_that_grew_too_long(model):
    messages = [script({"context": 1000}, {"shell": "ls"}, {"say": "done"})]
    _, reply = await post(model, messages, tools=BASH)
    assert 0 < reply["usage"]["input_tokens"] < 100
    assert (await post(model, [*messages, *answered(reply, "x" * 4000)]))[0] == 400
    assert model.refusals[0].startswith("prompt is too long")
    asking = user("Your task is to create a detailed summary of the conversation so far.")
    _, summary = await post(model, [*messages, *answered(reply), asking])
    _, reply = await post(model, [user(summary["content"])])
    assert reply["content"] == [{"type": "text", "text": "done"}]
