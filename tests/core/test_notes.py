"""What a restored agent is told, from the events that the core decides."""

import json

from longhaul.runtime.context.resume_note import ResumeNote
from longhaul_contracts import commands, work
from longhaul_contracts.envelope import decode_event, encode_body, encode_durable
from longhaul_contracts.model import timestamp
from tests.core.story import answer, call, call_ended, given, question, running, sent


def resumed(session, checkpoint_seq):
    note = ResumeNote("t1", checkpoint_seq)
    for seq, each in enumerate(session.log, 1):
        note.add(decode_event(encode_durable(seq, timestamp(0), encode_body(each))))
    return note


def lines(text):
    return [json.loads(each) for each in text.splitlines() if each.startswith("{")]


def test_a_result_after_the_checkpoint_is_shown_with_its_call_from_before_it():
    session = given(*running(allow=["*"]), call("a", "saved"), call_ended("a"), call("b", "slow"))
    checkpoint_seq = session.state.head
    for each in (call_ended("b"), call("c", "cut off"), work.Released(reason="drain")):
        session.when(each)
    assert lines(resumed(session, checkpoint_seq).note(resumed=True, moved_to=None)) == [
        {"tool": "Bash", "input": {"command": "slow"}, "status": "ok", "output": ""},
        {"tool": "Bash", "input": {"command": "cut off"}},
    ]


def test_what_waited_on_a_person_is_listed_with_its_outcome_and_is_not_later_work():
    session = given(*running(), call("a", "rm f"), question("q"))
    checkpoint_seq = session.state.head
    session.when(answer("r1", "allow"))
    note = resumed(session, checkpoint_seq)
    assert note.note(resumed=False, moved_to=None) is None
    assert lines(note.pending_note(but="q")) == [
        {"request": "r1", "askedToRun": "Bash", "input": {"command": "rm f"}, "outcome": "allowed"}
    ]
    session.when(sent(commands.RespondUserInput(request_id="r2", answers={"q1": ["this"]})))
    [asked] = lines(resumed(session, checkpoint_seq).pending_note(but="a"))
    assert (asked["asked"][0]["text"], asked["answers"]) == ("Which?", {"q1": ["this"]})
