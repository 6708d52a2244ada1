"""The scripted model's Responses API, asked as Codex asks it."""

import json

import httpx
import pytest

from longhaul.scripted import notes, steering
from longhaul.scripted.model import FAKE_KEY, INVALID_KEY

RUNNING = "Chunk ID: 1\nWall time: 30 seconds\nProcess running with session ID 7\nOutput:\n"


@pytest.fixture
async def post(model):
    async with httpx.AsyncClient(base_url=model.env["OPENAI_BASE_URL"]) as client:

        def send(items, key=FAKE_KEY, **more):
            body = {"model": "m", "stream": True, "input": items, **more}
            return client.post("/responses", json=body, headers={"authorization": f"Bearer {key}"})

        yield send


def user(*texts):
    return {"role": "user", "content": [{"type": "input_text", "text": each} for each in texts]}


def script(*steps):
    return user(json.dumps(steps))


def returned(call, output=""):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def events(response):
    lines = response.text.split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def output(response):
    return [each["item"] for each in events(response) if each["type"].endswith("item.done")]


def said(response):
    return [each["content"][0]["text"] for each in output(response)]


async def test_a_reply_streams_its_text_and_ends_with_its_usage(post, model):
    text = "Grüße " * 100
    seen = events(await post([script({"usage": {"tokens": 9}}, {"say": text})]))
    deltas = [each["delta"] for each in seen if "delta" in each]
    assert (len(deltas), "".join(deltas)) == (3, text)
    assert seen[-1]["response"]["usage"]["input_tokens"] == 9
    assert model.requests[-1]["model"] == "m"


async def test_notes_and_codexs_own_context_are_no_prompts(post):
    items = [user("hello", notes.show("moved")), user("<environment_context>x")]
    assert said(await post(items)) == ["hello"]


async def test_a_shell_step_waits_for_its_command_and_then_serves_a_steer(post):
    items = [script({"shell": "make"}, {"say": "built"})]
    [call] = output(await post(items))
    assert (call["name"], json.loads(call["arguments"])["cmd"]) == ("exec_command", "make")
    items += [call, returned(call, RUNNING), user(steering.show("the steer", None))]
    [poll] = output(await post(items))
    assert (poll["name"], json.loads(poll["arguments"])["session_id"]) == ("write_stdin", 7)
    assert said(await post([*items, poll, returned(poll)])) == ["the steer", "built"]


async def test_a_bookmark_skips_what_the_log_has(post):
    prompt = script({"shell": "once"}, {"say": "after"})
    [call] = output(await post([prompt]))
    assert said(await post([prompt, user(notes.bookmark([call["call_id"]], []))])) == ["after"]
    [again] = output(await post([prompt, user(notes.bookmark([], [call["call_id"]]))]))
    assert (again["arguments"], again["call_id"] != call["call_id"]) == (call["arguments"], True)


async def test_a_tool_is_found_in_its_server(post):
    tools = [{"type": "namespace", "name": "mcp__longhaul", "tools": [{"name": "order_status"}]}]
    unlisted = {"role": "developer", "content": "Deferred tool namespaces:\n- mcp__desk"}
    found = []
    for name in ("order-status", "greet", "mcp__shop__buy", "view_image"):
        [call] = output(await post([unlisted, script({"tool": name})], tools=tools))
        found.append((call.get("namespace"), call["name"]))
    assert found == [
        ("mcp__longhaul", "order_status"),
        ("mcp__desk", "greet"),
        ("mcp__shop", "buy"),
        (None, "view_image"),
    ]


async def test_failures_and_bad_requests_are_refused_as_the_api_does(post):
    refusals = [
        await post("hi", key=INVALID_KEY),
        await post([script({"fail": "why"})]),
        await post("hi", stream=False),
        await post(5),
    ]
    assert [(each.status_code, each.json()["error"]["code"]) for each in refusals] == [
        (401, "invalid_api_key"),
        (400, "invalid_prompt"),
        (400, "unsupported_value"),
        (400, "invalid_request_error"),
    ]
    last = events(await post([script({"say": "so far"}, {"fail": "why"})]))[-1]
    assert (last["type"], last["response"]["error"]["message"]) == ("response.failed", "why")
