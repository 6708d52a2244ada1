from longhaul.client.prompt_tracker import PromptTracker
from longhaul_contracts import events
from longhaul_contracts.envelope import decode_event, encode_body, encode_durable
from longhaul_contracts.model import timestamp
from tests.core.story import INTERRUPT, cancel, ended, given, prompt, running, steered


def said(text, turn="t1"):
    return events.MessageCompleted(turn_id=turn, message_id="m", text=text)


def tracked(command_id, *inputs):
    """The prompt's last status, and the messages of the turns that it was part of."""
    tracker, texts = PromptTracker(command_id), []
    for seq, each in enumerate(given(*running(), *inputs).log, 1):
        event = decode_event(encode_durable(seq, timestamp(0), encode_body(each)))
        if tracker.add(event) and isinstance(each, events.MessageCompleted):
            texts.append(each.text)
    return tracker.status, texts


def test_a_prompt_has_its_own_turn_only_and_keeps_its_outcome():
    story = prompt("p2"), said("one"), ended(), said("two", "t2"), ended("t2"), prompt("p3")
    assert tracked("p1", *story) == ("completed", ["one"])
    assert tracked("p2", *story) == ("completed", ["two"])
    assert tracked("p2", prompt("p2"), cancel("p2"), said("one")) == ("dropped", [])


def test_a_steer_shares_the_turn_that_it_joins():
    story = said("before"), prompt("s", "steer"), steered("s"), said("after"), ended()
    assert tracked("s", *story) == ("completed", ["after"])


def test_a_steer_that_was_queued_waits_for_its_own_turn():
    story = INTERRUPT, prompt("s", "steer"), said("one")
    assert tracked("s", *story) == ("queued", [])
    assert tracked("s", *story, ended(), said("two", "t2")) == ("running", ["two"])
