"""What holds of the guards whatever an agent does, and wherever its worker dies."""

from hypothesis import given, settings
from hypothesis import strategies as st

from longhaul.core.session.decide import LeaseLost
from longhaul.core.session.evolve import evolve
from longhaul.core.session.state import State
from longhaul.log import snapshots, usage_ledger
from longhaul_contracts import events, limits
from longhaul_contracts.envelope import decode_event, encode_body, encode_durable
from longhaul_contracts.model import timestamp
from tests.core.guards.steps import over, spent, step, unattended
from tests.core.story import attach, prompt

quickly = settings(derandomize=True, max_examples=60, deadline=None)
OFF = {"enabled": False}
STEP = st.tuples(
    st.sampled_from("aaabcdefghij"),
    st.sampled_from(["x", "x", "x", ""]),
    st.sampled_from(["ok", "ok", "error"]),
    st.sampled_from([None] * 9 + [True]),
)


def by_the_book(steps):
    """The rule as the manual words it, with no digests and no bounds."""
    approaches, outcomes, stuck, stagnant = set(), set(), 0, 0
    for command, output, status, changed in steps:
        silent = (status, output) == ("ok", "") and command not in approaches
        if changed or silent or (status, output) not in outcomes:
            stuck = stagnant = 0
        elif command in approaches:
            stuck, stagnant = 0, stagnant + 1
        else:
            stuck, stagnant = stuck + 1, 0
        approaches.add(command)
        outcomes.add((status, output))
        if stuck == 3 or stagnant == 5:
            yield [f"guard.blocked {'stuck' if stuck else 'stagnation'} turn"]
            return
        yield ["guard.warned stuck"] * (stuck == 2) + ["guard.warned stagnation"] * (stagnant == 3)


@quickly
@given(st.lists(STEP, min_size=15, max_size=40), st.sets(st.integers(0, 40)))
def test_the_loop_guard_keeps_to_the_rule_across_takeovers_and_snapshots(steps, moves):
    session = unattended(guards={"repeat": OFF, "stuck": {"warn": 2, "block": 3}})
    for number, (each, expected) in enumerate(zip(steps, by_the_book(steps), strict=False)):
        if number in moves:
            session.when(LeaseLost(excused=True))
            session.state = snapshots.decode(snapshots.encode(session.state), session.state.head)
            session.when(attach(f"w{number}"))
        assert step(session, *each) == expected


@quickly
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 4000)), min_size=10, max_size=40))
def test_a_call_runs_exactly_when_its_window_has_room(attempts):
    guards = {"repeat": {"times": 3, "seconds": 10}, "stagnation": OFF}
    session, ran = unattended(guards=guards), []
    for command, pause_ms in attempts:
        session.now_ms += pause_ms
        recent = sum(each == command and session.now_ms - at < 10_000 for each, at in ran)
        assert ("denied" in step(session, command)) == (recent == 3)
        ran += [(command, session.now_ms)] * (recent < 3)


@quickly
@given(st.lists(st.tuples(st.integers(1, 300), st.booleans()), min_size=5), st.integers(1, 1500))
def test_no_call_runs_once_the_budget_is_spent_and_a_replay_counts_the_same(replies, most):
    session, total = unattended(budget={"session": {"tokens": most}}), 0
    for number, (tokens, ends_turn) in enumerate(replies):
        if not session.state.turn:
            break
        total += tokens
        session.when(spent(tokens, turn=session.state.turn.id))
        assert ("denied" in step(session, str(number), str(number))) == (total >= most)
        if ends_turn or total >= most:
            session.when(over(session.state.turn.id))
            session.when(prompt(f"p{number}"))
    assert sum(isinstance(each, events.GuardWarned) for each in session.log) <= 1
    state, entries = State(), {}
    for seq, each in enumerate(session.log, 1):
        stored = decode_event(encode_durable(seq, timestamp(0), encode_body(each)))
        before, state = state, evolve(state, stored.payload, 0)
        usage_ledger.note(entries, before, state)
    assert state == session.state
    assert sum(each.tokens for each in entries.values()) == total


def test_the_guards_memory_is_bounded():
    session, sizes = unattended(), []
    for number in range(4 * limits.REMEMBERED_STEPS):
        step(session, f"cat {number}", f"text {number}")
        sizes.append(len(snapshots.encode(session.state)))
    assert sizes[-1] - sizes[limits.REMEMBERED_STEPS] < 8  # The counters gain a digit.
    assert sizes[-1] < 8 * limits.KIB
