import pytest

from longhaul_contracts import commands, events, limits, work
from tests.core.story import (
    INTERRUPT,
    answer,
    call,
    call_ended,
    ended,
    given,
    question,
    running,
    sent,
)

RUNS = ["tool.started a"]
ASKS = ["user-input.requested r1"]
DENIED = ["tool.started a", "tool.completed a denied"]


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [
        ({}, ASKS),
        ({"allow": ["*"]}, RUNS),
        ({"allow": ["Bash"]}, RUNS),
        ({"allow": ["shell"]}, RUNS),
        ({"allow": ["Read"]}, ASKS),
        ({"allow": ["*"], "approve": ["Bash"]}, ASKS),
        ({"allow": ["*"], "approve": ["*"], "deny": ["bash"]}, DENIED),
        ({"otherwise": "deny"}, DENIED),
        ({"otherwise": "deny", "approve": ["shell"]}, ASKS),
        ({"unattended": True}, DENIED),
    ],
)
def test_deny_beats_approve_beats_allow(policy, outcome):
    assert given(*running(**policy)).when(call("a")) == outcome


def test_an_allowed_call_starts_when_the_worker_comes_back_for_it():
    session = given(*running(), call("a"))
    assert session.state.status == "waiting"
    assert session.when(call("a")) == []
    assert session.when(answer("r1", "allow")) == ["user-input.resolved r1 allowed"]
    assert session.when(call("a")) == RUNS
    assert session.when(call("a")) == []


def test_a_denied_call_is_logged_and_ended():
    assert given(*running(), call("a"), answer("r1", "deny")).when(call("a")) == DENIED


def test_an_approval_covers_only_the_input_that_was_shown():
    session = given(*running(), call("a", "ls"), answer("r1", "allow"))
    assert session.when(call("a", "rm -rf .")) == DENIED
    assert session.when(call("b", "rm -rf .")) == ["user-input.requested r2"]


def test_a_denial_stands_for_its_call_whatever_has_changed_since():
    session = given(*running(allow=["shell(pwd)"]), call("a", "ls"), answer("r1", "deny"))
    assert session.when(call("a", "pwd")) == DENIED


@pytest.mark.parametrize("decision", ["allow", "allow-always"])
def test_approving_a_secret_does_not_approve_its_mask(decision):
    def secret(call_id):
        return call(call_id, "login ***").model_copy(update={"masked": True})

    session = given(*running(), secret("x"), answer("r1", decision))
    assert session.when(call("a", "login ***")) == DENIED
    assert "it held a secret" in dict(session.state.turn.denied_calls)["a"]
    assert session.when(secret("b")) == ["tool.started b"]


@pytest.mark.parametrize(
    ("action", "policy", "outcome"),
    [
        ("ask", {"allow": ["*"]}, ASKS),
        ("ask", {"allow": ["*"], "unattended": True}, DENIED),
        ("ask", {"deny": ["*"]}, DENIED),
        ("deny", {"allow": ["*"]}, DENIED),
        ("deny", {}, DENIED),
    ],
)
def test_a_repositorys_rule_only_adds_to_the_policy(action, policy, outcome):
    restriction = work.Restriction(action=action, reason="The repository says so.")
    restricted = call("a").model_copy(update={"restriction": restriction})
    assert given(*running(**policy)).when(restricted) == outcome


def test_allow_is_for_once_and_allow_always_is_for_that_input():
    once = given(*running(), call("x"), answer("r1", "allow"), call("x"), call_ended("x"))
    assert once.when(call("a")) == ["user-input.requested r2"]
    always = given(*running(), call("x"), answer("r1", "allow-always"), call("x"))
    assert always.when(call("a")) == RUNS
    assert always.when(call("b", "pwd")) == ["user-input.requested r2"]


def test_an_allowed_call_does_not_start_after_an_interrupt():
    assert given(*running(), call("a"), answer("r1", "allow"), INTERRUPT).when(call("a")) == DENIED


def test_a_second_answer_is_rejected_even_turns_later():
    session = given(*running(), call("a"), answer("r1", "allow"))
    assert session.when(answer("r1", "deny")) == ["command.rejected longhaul.already-answered"]
    session.when(ended())
    assert session.when(answer("r1", "deny")) == ["command.rejected longhaul.already-answered"]
    assert session.when(answer("r2", "deny")) == ["command.rejected longhaul.unknown-request"]


@pytest.mark.parametrize(
    "answers", [{}, {"decision": []}, {"decision": ["yes"]}, {"decision": ["allow", "deny"]}]
)
def test_a_malformed_decision_leaves_the_permission_open(answers):
    session = given(*running(), call("a"))
    respond = sent(commands.RespondUserInput(request_id="r1", answers=answers))
    assert session.when(respond) == ["command.rejected longhaul.invalid-command"]
    assert session.state.status == "waiting"


def test_a_question_is_answered_by_its_id():
    respond = sent(commands.RespondUserInput(request_id="r1", answers={"q1": ["blue"]}))
    assert given(*running(), question("a")).when(respond) == ["user-input.resolved r1 answered"]


def test_the_end_of_a_turn_gives_everything_open_its_outcome():
    session = given(*running(allow=["*"]), call("a"), question("b"))
    assert session.when(ended(status="failed")) == [
        "tool.completed a unknown",
        "user-input.resolved r1 dropped",
        "turn.completed failed",
    ]


def test_open_calls_have_a_limit():
    session = given(*running(allow=["*"]), *(call(f"c{n}") for n in range(limits.OPEN_CALLS)))
    assert session.when(call("a")) == DENIED


def test_a_call_that_was_not_held_is_logged_as_such_whatever_the_policy():
    session = given(*running(deny=["*"]))
    assert session.when(call("a").model_copy(update={"running": True})) == RUNS
    assert session.last(events.ToolStarted).unheld
    assert session.when(call_ended("a")) == ["tool.completed a ok"]
