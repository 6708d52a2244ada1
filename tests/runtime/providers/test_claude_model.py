"""The real Claude Code, with a model that is busy, slow, breaks off or has little room."""

import json

import pytest

from longhaul import Client
from longhaul_contracts import events
from tests.runtime.sessions import ALLOW, first, logged, play


@pytest.fixture
async def open_session(installation, nats_url, model):
    async def open_session(**settings):
        await installation.start("runtime", **settings)
        return await client.open(policy=ALLOW)

    await installation.start("binder", "journal", "rpc", "payloads")
    async with Client(nats_url) as client:
        yield open_session


def sub_agent(*steps):
    given = {"description": "Help", "prompt": json.dumps(steps), "run_in_background": False}
    return {"tool": "Agent", "input": given}


async def test_refusals_and_cut_streams_are_waited_out_as_events(open_session, model, tmp_path):
    session, once = await open_session(), {"shell": f"echo ran >> {tmp_path}/ran"}
    steps = [{"refuse": 529, "times": 3}, once, {"refuse": 429, "retryAfter": 1}, {"cut": True}]
    result = await (await play(session, *steps, sub_agent({"refuse": 529}), {"say": "ok"})).result()
    assert (result.status, result.text, (tmp_path / "ran").read_text()) == (
        "completed",
        "ok",
        "ran\n",
    )
    retries = await logged(session, events.ModelRetrying)
    assert [(each.attempt, each.http_status) for each in retries] == [
        *((1, 529), (2, 529), (3, 529)),
        *((1, 429), (2, None)),
        (1, 529),
    ]
    assert (retries[3].delay_ms >= 1000, model.refusals) == (True, [])


async def test_an_outage_fails_its_turn_in_the_end(open_session):
    session = await open_session(model_retry_seconds=4, silence_seconds=3)
    turn = await play(session, {"refuse": 429, "retryAfter": 600})
    assert (await first(turn, events.ModelRetrying)).delay_ms >= 600_000
    error = (await turn.result()).error
    assert (error.code, error.retryable) == ("longhaul.model-error", True)
    assert "rate limit" in error.message
    assert (await (await session.prompt("the next")).result()).text == "the next"


async def test_an_outage_can_be_interrupted(open_session):
    session = await open_session()
    turn = await play(session, {"refuse": 529, "times": 1000})
    await first(turn, events.ModelRetrying)
    await session.interrupt()
    assert (await turn.result()).status == "interrupted"
    assert (await (await session.prompt("the next")).result()).text == "the next"


@pytest.mark.slow
async def test_replies_that_keep_breaking_off_are_asked_for_until_one_is_whole(open_session):
    session = await open_session()
    steps = [{"cut": True, "times": 6}]
    result = await (await play(session, *steps, {"say": "whole"})).result()
    assert (result.status, result.text) == ("completed", "whole")


@pytest.mark.slow
async def test_a_sub_agent_that_streams_slowly_is_not_silent(open_session):
    session = await open_session(silence_seconds=5)
    turn = await play(session, sub_agent({"think": "hm " * 300, "seconds": 12}, {"say": "found"}))
    assert (await turn.result()).status == "completed"


async def test_many_long_results_in_one_reply_fit_the_models_context(open_session, model):
    session = await open_session()
    commands = [{"shell": f"seq {n}000000 {n}007000 | tee {n}; pwd"} for n in range(1, 10)]
    await (await play(session, {"parallel": commands})).result()
    outputs = [each.output for each in await logged(session, events.ToolCompleted)]
    assert [len(each.splitlines()) for each in outputs] == [7002] * 9
    told = json.dumps(model.requests[-1]["messages"])
    assert len(told) < 200_000
    assert all(f"{n}000000" in told and f"{n}007000" in told for n in range(1, 10))

    top = outputs[0].splitlines()[-1]
    reads = [{"tool": "Read", "input": {"file_path": f"{top}/{n}"}} for n in range(1, 10)]
    assert (await (await play(session, {"parallel": reads})).result()).status == "completed"
    after = json.dumps(model.requests[-1]["messages"])
    assert len(after) - len(told) < 300_000
    assert "Read on with `offset`" in after
