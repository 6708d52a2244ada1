import pytest

from longhaul.core.session import views
from longhaul.core.session.decide import LeaseLost, SharedSpending
from longhaul.core.session.tally import Tally
from longhaul_contracts import events, work
from tests.core.guards.steps import DAY_MS, operator, over, reset, spent, step, unattended
from tests.core.story import answer, attach, call, given, prompt, running

REJECTED = ["command.rejected longhaul.session-blocked"]


@pytest.mark.parametrize(("measure", "most"), [("tokens", 1000), ("usd", 0.3)])
def test_spending_is_warned_once_at_80_percent_and_stopped_at_the_limit(measure, most):
    session = unattended(budget={"session": {measure: most}})
    caused = {number: session.when(spent(100, 0.03)) for number in range(1, 11)}
    assert {number: each for number, each in caused.items() if each} == {
        8: [f"guard.warned budget session {measure}"],
        10: [f"guard.blocked budget session {measure}"],
    }
    assert session.state.turn.interrupting
    assert step(session) == ["denied"]
    assert session.when(over()) == ["turn.completed blocked"]
    assert session.when(prompt("p2")) == REJECTED


def test_as_many_steps_run_as_the_budget_has():
    session = unattended(budget={"turn": {"steps": 2}})
    assert "denied" not in step(session, "0", "0") + step(session, "1", "1")
    assert session.when(over()) == ["turn.completed completed"]
    session.when(prompt("p2"))
    assert [step(session, str(n), str(n)) for n in range(2, 5)] == [
        [],
        ["guard.warned budget turn steps"],
        ["denied", "guard.blocked budget turn steps"],
    ]


def test_a_turns_budget_stops_that_turn_alone():
    session = given(*running(budget={"turn": {"tokens": 10}}), prompt("p2"), spent(10))
    assert session.when(over()) == ["turn.completed blocked", "turn.started p2"]
    assert session.when(spent(8, turn="t2")) == ["guard.warned budget turn tokens"]


def test_waiting_for_a_person_takes_none_of_the_seconds():
    session = given(*running(budget={"turn": {"seconds": 10}}))
    session.now_ms = 3000
    session.when(call("a"))
    session.now_ms += DAY_MS
    session.when(answer("r1", "allow"))
    for due_ms, what in ((8000, "warned"), (10_000, "blocked")):
        orders = views.orders(session.state, 0, session.now_ms).turn
        assert orders.tick_at_ms == due_ms
        session.now_ms += due_ms - orders.running_ms - 1
        assert session.when(work.Tick()) == []
        session.now_ms += 1
        assert session.when(work.Tick()) == [f"guard.{what} budget turn seconds"]


def test_what_a_lost_worker_reported_still_counts():
    session = given(*running(budget={"turn": {"tokens": 100}}), spent(70))
    session.when(LeaseLost(excused=False))
    session.when(attach("w2"))
    assert session.when(spent(30)) == ["guard.blocked budget turn tokens"]
    session.when(over())
    assert session.last(events.TurnCompleted).usage.input_tokens == 100


def test_a_reset_needs_a_higher_budget_and_keeps_what_was_spent():
    budget = {"session": {"tokens": 10}, "turn": {"steps": 5}}
    session = given(*running(budget=budget), spent(10), over(), reset())
    assert session.when(prompt("p2")) == ["turn.started p2", "guard.blocked budget session tokens"]
    for each in (over("t2"), reset(session={"tokens": 20}), prompt("p3")):
        session.when(each)
    assert session.when(spent(10, turn="t3")) == ["guard.blocked budget session tokens"]
    assert session.state.budget.turn.steps == 5


def test_no_budget_of_the_sessions_lifts_the_operators():
    session = unattended(budget={"session": {"tokens": 1000}})
    for each in (operator(budget={"session": {"tokens": 10}}), reset(session={"tokens": 5000})):
        session.when(each)
    assert session.when(spent(10)) == ["guard.blocked budget session tokens"]


def test_an_unknown_price_is_never_zero():
    session = given(*running(), spent(5, 0.5), spent(5), over())
    assert session.last(events.TurnCompleted).usage.usd is None
    assert views.summary(session.state, 0).usage.usd is None
    limited = unattended(budget={"session": {"usd": 100}})
    assert limited.when(spent(5, model="rare")) == ["guard.blocked budget session usd"]
    assert "the price of rare is unknown" in limited.state.block.detail


@pytest.mark.parametrize(("scope", "days"), [("day", 45), ("month", 59)])
def test_a_tenants_block_lifts_when_its_period_ends(scope, days):
    session = given(*running(), operator(budget={scope: {"usd": 5}}))
    session.now_ms = 44 * DAY_MS + 5  # 14 February 1970
    assert session.when(SharedSpending({scope: Tally(usd=5)})) == [
        f"guard.blocked budget {scope} usd"
    ]
    session.when(over())
    session.now_ms = days * DAY_MS - 1
    assert session.when(prompt("p2")) == REJECTED
    session.now_ms += 1
    assert views.summary(session.state, 0, session.now_ms).blocked is None
    assert session.when(prompt("p3")) == ["turn.started p3"]


@pytest.mark.parametrize(
    ("own", "operators", "hours"),
    [
        ({}, {}, 4),
        ({"turn": {"seconds": 600, "tokens": 10**6}}, {}, 4),
        ({"turn": {"seconds": 8 * 3600}}, {}, 8),
        ({"session": {"seconds": 9 * 3600}}, {}, 9),
        ({}, {"turn": {"seconds": 6 * 3600}}, 6),
        ({}, {"day": {"seconds": 7 * 3600}}, 7),
    ],
)
def test_the_default_timeout_never_undercuts_a_budget_in_seconds(own, operators, hours):
    session = unattended(budget=own)
    session.when(operator(budget=operators))
    margin = views.orders(session.state, 0, 0).turn.timeout_seconds - hours * 3600
    assert margin == (0 if hours == 4 else 60)
