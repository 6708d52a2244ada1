from longhaul.core.session.decide import LeaseLost
from longhaul_contracts import commands, events, work
from tests.core.story import (
    INTERRUPT,
    SPENT,
    answer,
    attach,
    bound,
    call,
    ended,
    given,
    prompt,
    question,
    running,
    sent,
)

KILLED = LeaseLost(excused=False)
OUTAGE = LeaseLost(excused=True)
ASLEEP = work.Released(reason="idle", turn_id="t1")


def test_a_turn_outlasts_its_worker_and_its_open_call_ends_unknown():
    session = given(*running(allow=["*"]), call("a"))
    assert session.when(KILLED) == ["runtime.detached lost", "tool.completed a unknown"]
    assert session.when(attach("w2")) == ["runtime.attached"]
    assert session.when(ended()) == ["turn.completed completed"]


def test_a_turn_that_kills_three_workers_in_a_row_fails_and_the_next_runs():
    session = given(*running(), prompt("p2"), KILLED, attach("w2"), KILLED, attach("w3"))
    assert session.when(KILLED) == ["runtime.detached lost", "turn.completed failed"]
    assert session.last(events.TurnCompleted).error.code == "longhaul.worker-lost"
    assert session.when(attach("w4")) == ["runtime.attached", "turn.started p2"]


def test_outages_do_not_count_towards_the_three():
    session = given(
        *running(), KILLED, attach("w"), KILLED, *[attach("w"), OUTAGE] * 5, attach("w")
    )
    assert session.state.status == "running"
    assert session.when(KILLED)[-1] == "turn.completed failed"


def test_a_worker_that_hands_over_breaks_the_row():
    drained = work.Released(reason="drain")
    session = given(*running(), KILLED, attach("w"), KILLED, attach("w"), drained, attach("w"))
    assert session.when(KILLED) == ["runtime.detached lost"]


def test_a_session_that_waits_on_a_person_wants_no_worker_until_the_answer():
    session = given(*running(), call("a"), ASLEEP, prompt("p2"))
    assert (session.state.status, session.state.wants_worker) == ("waiting", False)
    session.when(answer("r1", "allow"))
    assert session.state.wants_worker


def test_an_approval_outlasts_its_worker_and_holds_once_under_any_id():
    session = given(*running(), call("a"), KILLED, answer("r1", "allow"), attach("w2"))
    assert session.when(call("b", "pwd")) == ["user-input.requested r2"]
    assert session.when(call("c")) == ["tool.started c"]
    assert session.when(call("d")) == ["user-input.requested r3"]


def test_an_interrupt_ends_a_sleeping_turn_with_no_worker():
    assert given(*running(), call("a"), ASLEEP).when(INTERRUPT) == [
        "user-input.resolved r1 denied",
        "turn.completed interrupted",
    ]


def test_what_each_worker_spent_adds_up():
    spent = events.UsageReported(turn_id="t1", **dict(SPENT))
    first = (*running(), spent, call("a"), ASLEEP, answer("r1", "deny"))
    session = given(*first, attach("w2"), spent, ended())
    assert session.last(events.TurnCompleted).usage.input_tokens == 2 * SPENT.input_tokens


def test_a_checkpoint_that_is_skipped_gives_way_to_the_one_before():
    session = given(*running(), events.CheckpointSaved())
    first = session.state.checkpoint_seq
    session.when(events.CheckpointSaved())
    assert session.last(events.CheckpointSaved).previous == first
    session.when(events.CheckpointSkipped(reason="x", seq=first + 1, previous=first))
    assert session.state.checkpoint_seq == first


def test_a_session_in_a_users_folder_stays_on_its_host():
    session = given(
        bound("/srv/app"), prompt("p"), attach("w1", "a"), events.CheckpointSaved(), KILLED
    )
    assert session.when(attach("w2", "b")) == []
    assert session.when(attach("w3", "a")) == ["runtime.attached"]


def test_a_single_choice_takes_exactly_one_answer():
    session = given(*running(), question("a"))
    for answers in [], ["a", "b"]:
        respond = sent(commands.RespondUserInput(request_id="r1", answers={"q1": answers}))
        assert session.when(respond) == ["command.rejected longhaul.invalid-command"]
