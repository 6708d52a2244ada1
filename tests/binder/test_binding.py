import hashlib
import json

import pytest
import rfc8785

from tests.installation import eventually
from tests.product import bootstrap, command, payloads, prompt

INITIAL = {"commandId": "c1", "commandSeq": 1, "body": prompt()}


@pytest.fixture(autouse=True)
async def _services(installation):
    await installation.start("binder", "journal")


async def test_a_bootstrap_is_answered_with_the_state_and_then_its_commands_ack(product):
    frame = bootstrap(initialCommand=INITIAL, labels={"é": "1"})
    assert await product.send(frame) == {
        "kind": "runtime.state",
        "lastReceivedCommandSeq": 0,
        "nextEventSeq": 2,
        "agentRun": {"status": "not_attached"},
    }
    assert await product.answer() == {
        "kind": "command.ack",
        "commandId": "c1",
        "commandSeq": 1,
        "status": "received",
    }
    body_hash = hashlib.sha256(rfc8785.dumps(frame["body"])).hexdigest()
    assert payloads(await product.log(), "supervisor.session.bound") == [
        {"body": frame["body"], "bodyHash": body_hash}
    ]


async def test_the_same_body_in_another_spelling_reconnects_with_no_second_effect(product):
    await product.send(bootstrap(initialCommand=INITIAL))
    first_ack, before = await product.answer(), await product.log()
    again = json.dumps(bootstrap(generation=2, initialCommand=INITIAL), sort_keys=True, indent=2)
    state = await product.send(again.encode())
    assert (state["lastReceivedCommandSeq"], state["nextEventSeq"]) == (1, len(before) + 1)
    assert await product.answer() == first_ack
    assert await product.log() == before


@pytest.mark.parametrize(
    ("frame", "code", "field"),
    [
        (bootstrap("other"), "agent-core.bootstrap-session-conflict", "body.sessionId"),
        (bootstrap(pool="gpu"), "longhaul.unknown-pool", "body.pool"),
        (bootstrap(agent={}), "longhaul.invalid-command", "body.agent.provider"),
        (bootstrap(repositories=[{"root": "../x"}]), "longhaul.invalid-command", "0.root"),
        (
            bootstrap(budget={"turn": {"steps": 0}}),
            "longhaul.invalid-command",
            "budget.turn.steps",
        ),
        (
            bootstrap(policy={"deny": ["shell(rm*"]}),
            "agent-core.bootstrap-admission-rejected",
            "deny.0",
        ),
    ],
)
async def test_a_refused_bootstrap_changes_nothing(product, frame, code, field):
    ack = await product.send(frame)
    assert (ack["commandId"], ack["status"], ack["errorCode"]) == ("open", "rejected", code)
    assert field in ack["detail"]
    await product.bind()
    assert len(await product.log()) == 1


async def test_a_session_is_bound_for_good(product):
    await product.bind()
    ack = await product.send(bootstrap(labels={"a": "b"}))
    assert ack["errorCode"] == "agent-core.bootstrap-configuration-conflict"


async def test_a_refusal_does_not_contradict_a_command_that_was_received(product):
    await product.send(bootstrap(generation=5, initialCommand=INITIAL))
    await product.answer()
    answer = await product.send(bootstrap(generation=4, initialCommand=INITIAL))
    assert (answer["kind"], answer["errorCode"]) == ("frame.rejected", "longhaul.stale-generation")


async def test_an_initial_command_without_a_body_uses_up_no_number(product):
    await product.bind(initialCommand={"commandId": "c1", "commandSeq": 1})
    assert (await product.send(command("c1", seq=1)))["status"] == "received"


async def test_any_session_id_travels_as_a_hash_and_a_header(product):
    session_id = "a b.*>\0\r\n😀"
    token = "h=" + hashlib.sha256(session_id.encode()).hexdigest()
    assert (await product.send(bootstrap(session_id), token))["kind"] == "runtime.state"
    [message] = await product.stream(1, token)
    assert message.headers["Longhaul-Session"] == "a%20b.%2A%3E%00%0D%0A%F0%9F%98%80"
    summary = await product.request("longhaul.default.query.session", {"sessionId": session_id})
    assert summary["sessionId"] == session_id


async def test_credentials_are_not_logged(product):
    await product.send({**bootstrap(), "credentials": {"K": "hush"}, "gitToken": {"token": "hush"}})
    assert "hush" not in json.dumps(await product.log())


async def test_the_acked_mark_never_moves_back_or_past_the_head(product):
    async def acked():
        summary = await product.request("longhaul.default.query.session", {"sessionId": "s"})
        return summary["ackedEventSeq"]

    await product.bind()
    await product.publish({"kind": "event.ack", "highWaterMark": 1})
    await eventually(acked)
    await product.publish({"kind": "event.ack", "highWaterMark": 0})
    answer = await product.send({"kind": "event.ack", "highWaterMark": 9})
    assert answer["detail"].startswith("highWaterMark")
    assert await acked() == 1
