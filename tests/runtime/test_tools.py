"""The product's tools, as agents call them."""

import json

import pytest

from longhaul_contracts import events
from tests.runtime.sessions import first, logged, play

LOOKUP = {
    "name": "lookup",
    "description": "Finds an order.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}},
}
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
BOTH = pytest.mark.parametrize("agent", ["scripted", "claude"])


@pytest.fixture
async def calls(product):
    """The bodies of the calls that came. Each is answered with the `result` in its input."""
    calls = []

    async def answer(message):
        request = json.loads(message.data)
        calls.append(request.get("body", "cancel"))
        if result := request.get("body", {}).get("input", {}).get("result"):
            frame = {"kind": "rpc.response", "requestId": request["requestId"], "result": result}
            await product.nats.publish("longhaul.default.reply.s", json.dumps(frame).encode())

    await product.nats.subscribe("longhaul.default.rpc.s.tool.execute", cb=answer)
    return calls


def lookup(value=None, **result):
    return {"tool": "lookup", "input": {"result": result or {"status": "ok", "value": value}}}


@BOTH
async def test_a_tool_runs_in_the_product_under_its_own_name(model, client, calls, agent):
    session = await client.open("s", agent=agent, tools=[LOOKUP], policy={"allow": ["lookup"]})
    blocks = [
        {"type": "text", "text": "see"},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
    ]
    error = {"code": "shop.closed", "message": "Come back later.", "retryable": True}
    steps = [
        lookup({"content": "shipped"}),
        lookup({"content": "no such order", "isError": True}),
        lookup(status="error", error=error),
        lookup({"content": blocks}),
    ]
    assert (await (await play(session, *steps)).result()).status == "completed"
    started = await logged(session, events.ToolStarted)
    assert {(each.name, each.kind) for each in started} == {("lookup", "mcp")}
    assert calls == [
        {"toolCallId": each.tool_call_id, "name": "lookup", "input": step["input"]}
        for each, step in zip(started, steps, strict=True)
    ]
    ended = [(each.status, each.output) for each in await logged(session, events.ToolCompleted)]
    assert ended[:3] == [
        ("ok", "shipped"),
        ("error", "no such order"),
        ("error", "Come back later. (shop.closed)"),
    ]
    assert ended[3][1].startswith("see\n[image]")
    if agent == "claude":
        offered = {each["name"]: each for each in model.requests[0]["tools"]}
        assert offered["mcp__longhaul__lookup"]["description"] == "Finds an order."
        assert PIXEL in json.dumps(model.requests[-1])


@BOTH
async def test_a_tool_waits_for_permission_and_a_denied_one_never_reaches_the_product(
    model, client, calls, agent
):
    session = await client.open("s", agent=agent, tools=[LOOKUP])
    for decision in ("deny", "allow"):
        turn = await play(session, lookup({"content": "shipped"}))
        request = await first(turn, events.InputRequested)
        assert (request.tool.name, calls) == ("lookup", [])
        await session.answer(request.request_id, decision)
        await turn.result()
    assert [each.status for each in await logged(session, events.ToolCompleted)] == ["denied", "ok"]
    assert len(calls) == 1


@BOTH
async def test_an_interrupt_cancels_a_tool_and_the_next_prompt_works(model, client, calls, agent):
    session = await client.open("s", agent=agent, tools=[LOOKUP], policy={"allow": ["mcp"]})
    turn = await play(session, {"tool": "lookup", "input": {}})
    await first(turn, events.RpcRequested)
    await session.interrupt()
    assert (await turn.result()).status == "interrupted"
    await (await play(session, lookup({"content": "shipped"}))).result()
    ended = [each.status for each in await logged(session, events.ToolCompleted)]
    assert (ended, calls[1]) == (["interrupted", "ok"], "cancel")


async def test_a_script_may_give_the_result_of_a_tool_that_cannot_be_run(client):
    session = await client.open(agent="scripted", policy={"allow": ["fetch"]})
    step = {"tool": "fetch", "input": {"url": "https://example.com/"}}
    await (await play(session, {**step, "output": "a page"}, step)).result()
    given, missing = await logged(session, events.ToolCompleted)
    assert (given.status, given.output, missing.status) == ("ok", "a page", "error")
