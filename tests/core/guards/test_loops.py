from functools import reduce

import pytest

from longhaul.core import policy
from longhaul.core.session import views
from longhaul.core.session.decide import LeaseLost
from longhaul.core.session.evolve import evolve
from longhaul.core.session.state import State
from longhaul_contracts import events, limits, work
from tests.core.guards.steps import operator, over, reset, step, unattended
from tests.core.story import answer, attach, call, call_ended, given, prompt, running, steered

OFF = {"enabled": False}


def noticed(session, steps):
    """What the guards did, by the number of the step."""
    found = {number: step(session, *each) for number, each in enumerate(steps, 1)}
    return {number: caused for number, caused in found.items() if caused}


def blocked():
    session = unattended()
    noticed(session, [()] * 6)
    return session


def test_the_same_call_with_the_same_outcome_is_warned_at_3_and_blocked_at_5():
    assert noticed(unattended(), [()] * 7) == {
        4: ["guard.warned stagnation"],
        6: ["guard.blocked stagnation turn"],
        7: ["denied"],
    }


def test_new_calls_with_a_known_outcome_are_warned_at_5_and_blocked_at_8():
    steps = [(f"try {number}", "not found", "error") for number in range(9)]
    assert noticed(unattended(), steps) == {
        6: ["guard.warned stuck"],
        9: ["guard.blocked stuck turn"],
    }


def test_a_cycle_of_calls_is_a_loop_too():
    cycle = [("a", "1"), ("b", "2"), ("c", "3")]
    assert list(noticed(unattended(), (cycle * 3)[:8])) == [6, 8]


@pytest.mark.parametrize(
    "progress",
    [
        lambda n: ("cat f", f"line {n}"),
        lambda n: (f"mkdir {n}", ""),
        lambda n: (f"mkdir {n}", "(Bash completed with no output)"),
        lambda n: ("sed -i s/a/aa/ f", "", "ok", True),
    ],
)
def test_progress_clears_both_streaks(progress):
    assert noticed(unattended(), map(progress, range(19))) == {}
    stagnating = [each for n in range(6) for each in [(), (), progress(n)]]
    assert noticed(unattended(), stagnating) == {}


@pytest.mark.parametrize(
    "none",
    [
        lambda n: ("true", ""),
        lambda n: (f"false {n}", "", "error"),
        lambda n: ("pytest" + " " * n, f"1 failed in 0.{n}1s", "error"),
    ],
)
def test_what_only_looks_like_progress_is_blocked(none):
    session = unattended()
    noticed(session, map(none, range(9)))
    assert session.state.turn.blocked


def test_each_streak_clears_the_other():
    steps = [each for n in range(8) for each in [(), (), *((f"{n} {k}",) for k in range(4))]]
    assert noticed(unattended(), steps) == {}


def test_a_call_that_was_cut_off_has_no_outcome():
    assert noticed(unattended(), [("ls", "", "unknown")] * 9) == {}


def test_the_agent_is_told_and_may_write_a_summary():
    session = blocked()
    orders = views.orders(session.state, 0, 0).turn
    warning, block = (each.text for each in orders.notices)
    assert ("different approach" in warning, "one last message" in block) == (True, True)
    assert not orders.interrupting
    session.when(over().model_copy(update={"text": "I am stuck"}))
    end = session.last(events.TurnCompleted)
    assert (end.status, end.text) == ("blocked", "I am stuck")
    assert "repeated earlier ones" in end.error.message


def test_an_agent_that_goes_on_calling_is_interrupted():
    session = blocked()
    for number in range(limits.CALLS_AFTER_BLOCK):
        assert not session.state.turn.interrupting
        assert step(session, f"other {number}") == ["denied"]
    assert session.state.turn.interrupting


def test_a_block_holds_across_a_takeover_and_ends_with_its_turn():
    session = given(*running(allow=["*"]), prompt("queued"))
    assert noticed(session, [()] * 6)[6] == ["guard.blocked stagnation turn"]
    session.when(LeaseLost(excused=False))
    session.when(attach("w2"))
    assert step(session, "other") == ["denied"]
    assert views.summary(session.state, 0).blocked is None
    assert session.when(over()) == ["turn.completed blocked", "turn.started queued"]
    assert list(noticed(session, [()] * 6)) == [4, 6]


def test_a_steer_that_comes_after_a_block_gets_a_turn_of_its_own():
    session = blocked()
    session.when(prompt("try this", "steer"))
    assert views.orders(session.state, 0, 0).turn.steers == []
    assert session.when(over()) == ["turn.completed blocked", "turn.started try this"]


def test_a_reset_lets_a_blocked_turn_go_on():
    session = blocked()
    session.when(reset())
    assert list(noticed(session, [()] * 6)) == [4, 6]


def test_an_agent_cannot_take_its_loop_up_again_by_waking_itself():
    session = blocked()
    step(session, "other")
    session.when(over())
    assert session.when(work.Woke()) == ["turn.started", "guard.blocked stagnation turn"]
    assert step(session) == ["denied"]


def test_a_session_that_an_earlier_release_blocked_for_a_loop_takes_prompts():
    session = blocked()
    session.when(over())
    unscoped = (
        each.model_copy(update={"scope": None}) if isinstance(each, events.GuardBlocked) else each
        for each in session.log
    )
    session.state = reduce(lambda state, event: evolve(state, event, 0), unscoped, State())
    assert session.when(prompt("p2")) == ["turn.started p2"]
    assert step(session) == []


def test_what_a_person_asks_for_again_is_no_loop():
    session, checks = unattended(), [(f"check {n}", f"result {n}") for n in range(6)]
    for number in range(25):
        assert noticed(session, checks) == {}
        session.when(over(session.state.turn.id))
        session.when(prompt(f"again {number}"))


def test_a_steer_clears_the_streak_once_the_model_has_it():
    session = given(*running(allow=["*"]), prompt("again", "steer"))
    assert list(noticed(session, [()] * 5)) == [4]
    session.when(steered("again"))
    assert list(noticed(session, [()] * 6)) == [4, 6]


@pytest.mark.parametrize(
    "round_",
    [
        [("sleep 1; cat status", "building", "ok", None, 1)],
        [("sleep 2 && curl -f localhost", "refused", "error", None, 2)],
        [("./Wait-for-it.sh db", "not yet", "error", None, 1)],
        [("./status --block", "building", "ok", None, 3)],
        [("sleep 1", "", "ok", None, 1), ("gh pr checks", "pending", "error")],
    ],
)
def test_looking_again_after_a_wait_is_no_loop_and_no_repeat(round_):
    assert noticed(unattended(), round_ * 45) == {}


@pytest.mark.parametrize(
    "each",
    [
        ("sleep 0.1; cat status", "building", "ok", None, 0.1),
        ("cat status", "building", "ok", None, 2),
        ("pytest", "1 failed", "error", None, 40),
        ("pytest -k await", "1 failed", "error", None, 40),
        ("pytest test_watcher.py src/poll.py", "1 failed", "error", None, 40),
    ],
)
def test_a_token_pause_and_a_slow_failure_are_loops_all_the_same(each):
    assert list(noticed(unattended(), [each] * 6)) == [4, 6]


def test_the_time_that_a_person_takes_to_approve_is_no_wait():
    session = given(*running())
    for number in range(1, 7):
        session.when(call(f"c{number}"))
        session.now_ms += 60_000
        session.when(answer(f"r{number}", "allow"))
        session.when(call(f"c{number}"))
        caused = session.when(call_ended(f"c{number}"))
    assert caused[-1] == "guard.blocked stagnation turn"


@pytest.mark.parametrize(
    "round_",
    [
        lambda n: [("./next-page", f"page {n}")],
        lambda n: [("./migrate-one", "done", "ok", True)],
        lambda n: [(f"edit {n}", "edited", "ok", True), ("make", "1 error", "error")],
    ],
)
def test_the_breaker_spares_repeats_that_make_progress(round_):
    assert noticed(unattended(), [each for n in range(45) for each in round_(n)]) == {}


def test_the_breaker_catches_a_vain_repeat_among_calls_that_bring_news():
    steps = [each for n in range(22) for each in [("ls", "same"), ("date", str(n))]]
    refused = ["denied", "guard.warned repeat"]
    assert noticed(unattended(), steps) == {41: refused, 43: refused}


@pytest.mark.parametrize(
    ("own", "operators", "blocked_at"),
    [
        ({"block": 2}, None, 3),
        ({"block": 9}, None, 10),
        (OFF, None, None),
        (None, OFF, None),
        (None, {"block": 9}, 10),
        ({"block": 2}, {"block": 4}, 3),
        ({"block": 9}, {"block": 4}, 5),
        ({"block": 9}, {"enabled": True}, 6),
        (OFF, {"block": 4}, 5),
        ({"block": 2}, OFF, 3),
    ],
)
def test_thresholds_can_be_set_and_the_operators_only_tightened(own, operators, blocked_at):
    session = unattended(guards={"stagnation": own})
    session.when(operator(guards={"stagnation": operators}))
    found = noticed(session, [()] * 15)
    at = next(
        (number for number in found if "guard.blocked stagnation turn" in found[number]), None
    )
    assert at == blocked_at


def test_the_breaker_refuses_a_repeat_until_its_window_has_slid():
    session = unattended(guards={"repeat": {"times": 3, "seconds": 10}, "stagnation": OFF})
    refused = []
    for second in (0, 4, 8, 9, 10, 11, 14):
        session.now_ms = second * 1000
        if step(session) == ["denied", "guard.warned repeat"]:
            refused.append(second)
            started = session.last(events.ToolStarted)
            assert (started.decided_by, started.rule) == ("guard", "repeat")
            assert step(session, "another", f"{second}!") == []
    assert refused == [9, 11]


def test_the_breaker_comes_after_policy():
    session = given(*running(deny=["shell"], guards={"repeat": {"times": 1}}))
    noticed(session, [()] * 3)
    calls = [each for each in session.log if isinstance(each, events.ToolStarted)]
    assert [(each.decided_by, each.rule) for each in calls] == [("policy", "shell")] * 3


def test_a_guard_that_fails_denies_the_call(monkeypatch):
    session = unattended()
    monkeypatch.setattr(policy, "judge", lambda *_: 1 / 0)
    assert step(session) == ["denied"]
    assert "ZeroDivisionError" in session.last(events.ToolCompleted).output


def test_an_approval_does_not_outlast_the_operators_denial():
    session = given(*running(), call("a"), answer("r1", "allow-always"))
    session.when(operator(policy={"deny": ["shell"]}))
    assert session.when(call("a")) == ["tool.started a", "tool.completed a denied"]
    assert step(session) == ["denied"]
    assert session.last(events.ToolStarted).decided_by == "operator"


def test_a_request_expires_at_the_earlier_of_the_two_times_and_its_call_is_denied():
    session = given(*running(expireSeconds=60), operator(policy={"expireSeconds": 30}), call("a"))
    session.now_ms = 29_999
    assert session.when(work.Tick()) == []
    session.now_ms = 30_000
    assert session.when(answer("r1", "allow")) == [
        "command.rejected longhaul.already-answered",
        "user-input.resolved r1 expired",
    ]
    assert session.when(call("a")) == ["tool.started a", "tool.completed a denied"]
    assert session.last(events.ToolStarted).decided_by == "expiry"
