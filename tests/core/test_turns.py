from longhaul_contracts import commands, events, limits, work
from tests.core.story import (
    INTERRUPT,
    STOP,
    answer,
    attach,
    bound,
    call,
    cancel,
    ended,
    given,
    prompt,
    question,
    running,
    sent,
    steered,
)


def test_a_prompt_waits_for_a_worker_and_then_starts():
    session = given(bound(), prompt("p1"))
    assert session.state.wants_worker
    assert session.when(attach("w1")) == ["runtime.attached", "turn.started p1"]
    assert session.state.status == "running"


def test_a_session_takes_no_second_worker_and_none_without_work():
    assert given(*running()).when(attach("w2")) == []
    assert given(bound()).when(attach("w1")) == []


def test_every_attachment_has_a_higher_generation():
    session = given(*running(), ended(), work.Released(reason="idle"), prompt("p2"), attach("w2"))
    assert session.last(events.RuntimeAttached).generation == 2


def test_queued_prompts_run_in_order():
    session = given(*running(), prompt("p2"), prompt("p3"))
    assert session.when(ended()) == ["turn.completed completed", "turn.started p2"]
    assert session.when(ended("t2")) == ["turn.completed completed", "turn.started p3"]


def test_a_served_steer_is_credited_to_its_turn():
    session = given(*running(), prompt("s1", "steer"), steered("s1"), ended())
    assert session.last(events.TurnCompleted).command_ids == ["p1", "s1"]
    assert session.state.status == "idle"


def test_a_steer_that_was_not_served_goes_next():
    session = given(*running(), prompt("p2"), prompt("s1", "steer"))
    assert session.when(ended()) == ["turn.completed completed", "turn.started s1"]


def test_a_steer_with_no_turn_to_join_is_queued():
    session = given(*running(), ended())
    assert session.when(prompt("s1", "steer")) == ["turn.started s1"]


def test_an_interrupting_prompt_goes_ahead_of_steers_and_the_queue():
    session = given(*running(), prompt("p2"), prompt("s1", "steer"), prompt("i1", "interrupt"))
    assert session.when(ended()) == ["turn.completed interrupted", "turn.started i1"]
    assert [each.command_id for each in session.state.queue] == ["s1", "p2"]


def test_an_interrupt_denies_permissions_and_drops_questions():
    session = given(*running(), call("a"), question("b"))
    assert session.when(INTERRUPT) == [
        "user-input.resolved r1 denied",
        "user-input.resolved r2 dropped",
    ]


def test_an_interrupt_with_no_turn_does_nothing():
    assert given(*running(), ended()).when(INTERRUPT) == []


def test_a_cancel_and_a_start_cannot_both_win():
    queued = given(bound(), prompt("p1"))
    assert queued.when(cancel("p1")) == ["prompt.dropped p1 cancelled"]
    assert queued.when(attach("w1")) == []
    assert given(*running()).when(cancel("p1")) == ["command.rejected longhaul.unknown-request"]


def test_stop_drops_the_queue_and_unserved_steers_but_not_a_later_prompt():
    session = given(*running(), prompt("p2"), prompt("s1", "steer"))
    assert session.when(STOP) == ["prompt.dropped p2 stopped"]
    session.when(prompt("p3"))
    assert session.when(ended()) == ["prompt.dropped s1 stopped", "turn.completed interrupted"]
    assert session.when(work.Released(reason="stopped")) == ["runtime.detached stopped"]
    assert session.when(attach("w1")) == ["runtime.attached", "turn.started p3"]


def test_a_stopped_session_says_so():
    session = given(*running(), STOP, ended())
    assert session.last(events.StateChanged).state == "stopped"


def test_a_failed_turn_leaves_the_session_in_error_until_the_next_prompt():
    session = given(*running(), ended(status="failed"))
    assert session.state.status == "error"
    assert session.when(prompt("p2")) == ["turn.started p2"]


def test_the_queue_has_a_limit():
    session = given(bound(), *(prompt(f"p{n}") for n in range(limits.QUEUED_PROMPTS)))
    assert session.when(prompt("more")) == ["command.rejected longhaul.queue-full"]


def test_a_worker_cannot_go_idle_once_a_turn_has_started():
    assert given(*running()).when(work.Released(reason="idle")) == []


def test_reports_about_an_earlier_turn_are_dropped():
    session = given(*running(), prompt("p2"), ended())
    assert session.when(events.MessageCompleted(turn_id="t1", message_id="m", text="late")) == []
    assert session.when(ended()) == []


def test_a_turns_seconds_leave_out_the_wait_for_a_person():
    session = given(*running())
    for now_ms, input in [(2000, call("a")), (60_000, answer("r1", "allow")), (61_000, ended())]:
        session.now_ms = now_ms
        session.when(input)
    assert session.last(events.TurnCompleted).usage.seconds == 3


def test_configure_changes_only_what_it_names():
    session = given(bound(), sent(commands.Configure(model="m", reasoning_effort="low")))
    session.when(sent(commands.Configure(model="n")))
    assert (session.state.model, session.state.reasoning_effort) == ("n", "low")


def test_only_a_running_task_can_be_stopped():
    session = given(*running(), events.TaskStarted(task_id="k"))
    assert session.when(sent(commands.StopTask(task_id="k"))) == []
    assert session.state.tasks_to_stop == ("k",)
    assert session.when(sent(commands.StopTask(task_id="other"))) == [
        "command.rejected longhaul.unknown-request"
    ]
