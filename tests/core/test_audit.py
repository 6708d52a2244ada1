"""One row for each call, whatever became of it."""

import random

from longhaul.core.session.adoption import Adopted
from longhaul.core.session.audit import Audit
from longhaul.core.session.decide import LeaseLost
from longhaul_contracts import commands, events, limits, work
from longhaul_contracts.envelope import Event
from longhaul_contracts.model import timestamp
from tests.core import story
from tests.core.story import INTERRUPT, answer, attach, call, call_ended, ended, running

ADA = commands.User(id="u1", name="Ada")


def logged(*inputs):
    """A number among the inputs lets that many seconds pass."""
    session, log = story.Story(), []
    for each in inputs:
        if isinstance(each, int):
            session.now_ms += 1000 * each
            continue
        session.when(each)
        for payload in session.log[len(log) :]:
            at = timestamp(session.now_ms)
            log.append(Event(len(log) + 1, at, payload.type, payload, None, {}))
    return log


def audited(log):
    audit = Audit()
    return [row for event in log for row in audit.read(event)] + audit.rest()


def fates(*inputs):
    return [(row.call, row.decision, row.decider, row.outcome) for row in audited(logged(*inputs))]


def test_an_approved_call_has_its_person_wait_and_duration():
    said = {"decision": ["allow-always"]}
    yes = commands.RespondUserInput(request_id="r1", answers=said, note="Fine.", user=ADA)
    first, again = audited(
        logged(
            *(*running(), 1, call("a"), 60, story.sent(yes), 5, call("a"), 2, call_ended("a")),
            call("b"),
        )
    )
    assert first.model_dump(exclude_none=True, exclude={"seq"}) == {
        "session": "s",
        "turn": "t1",
        "time": "1970-01-01T00:00:01.000Z",
        "call": "a",
        "tool": "Bash",
        "kind": "shell",
        "input": {"command": "ls"},
        "request": "r1",
        "decision": "allowed",
        "decider": "person",
        "answer": "allow-always",
        "note": "Fine.",
        "person": "Ada",
        "personId": "u1",
        "waitedSeconds": 60,
        "durationSeconds": 2,
        "outcome": "ok",
    }
    assert (again.decider, again.person, again.outcome) == ("standing", None, "running")


def test_requests_whose_calls_never_started_have_rows():
    assert fates(
        *(*running(expireSeconds=10), call("expired", "a"), 10, work.Tick()),
        *(call("allowed", "b"), answer("r2", "allow"), call("dropped", "c"), story.question("q")),
        *(ended(), story.prompt("p2"), call("cut", turn="t2"), INTERRUPT, ended("t2")),
        *(story.prompt("p3"), call("open", turn="t3")),
    ) == [
        ("expired", "expired", "expiry", "not-started"),
        ("allowed", "allowed", "person", "not-started"),
        ("dropped", "dropped", "system", "not-started"),
        ("cut", "denied", "system", "not-started"),
        ("open", "pending", None, "waiting"),
    ]


def test_a_denial_of_ours_is_told_from_the_agents_own_and_from_a_call_made_unasked():
    [ours] = audited(logged(*running(deny=["shell"]), call("a")))
    assert (ours.decision, ours.decider, ours.duration_seconds) == ("denied", "policy", None)
    assert "denies shell" in ours.reason
    declined = call_ended("a").model_copy(update={"status": "denied"})
    unasked = call("b").model_copy(update={"running": True})
    assert fates(*running(allow=["*"]), call("a"), 1, declined, unasked, LeaseLost(False)) == [
        ("a", "allowed", "policy", "denied"),
        ("b", "unasked", None, "unknown"),
    ]


def test_an_answer_that_a_restored_agent_uses_under_a_new_id_makes_one_row():
    for decision, fate in (("allow", ("allowed", "unknown")), ("deny", ("denied", "denied"))):
        moved = (call("a"), LeaseLost(False), answer("r1", decision), attach("w2"), call("b"))
        assert fates(*running(), *moved, ended()) == [("b", fate[0], "person", fate[1])]


def test_an_adopted_call_was_decided_and_timed_by_nobody_here():
    bound = story.bound().model_copy(update={"adopted_until": 4})
    start = events.ToolStarted(turn_id="t1", tool_call_id="a", name="Bash", kind="shell", input={})
    past = map(Adopted, (events.TurnStarted(turn_id="t1"), start, call_ended("a")))
    [row] = audited(logged(bound, *past))
    assert (row.decision, row.decider, row.duration_seconds) == ("adopted", None, None)


def test_answered_requests_that_never_start_are_given_out_and_not_hoarded():
    count = 3 * limits.OPEN_CALLS
    pairs = ((call(f"c{n}", f"ls {n}"), answer(f"r{n + 1}", "allow")) for n in range(count))
    log, audit = logged(*running(), *(each for pair in pairs for each in pair)), Audit()
    given = [row for event in log for row in audit.read(event)]
    assert len(given) == count - len(audit.rest()) == count - limits.OPEN_CALLS - 1


def test_every_call_has_exactly_one_row_in_any_order_of_events():
    for seed in range(40):
        rng, inputs = random.Random(seed), [*running(expireSeconds=5)]
        for _ in range(60):
            name = f"c{rng.randrange(12)}"
            verdict = answer(f"r{rng.randint(1, 8)}", rng.choice(["allow", "deny", "allow-always"]))
            inputs.append(rng.choice([call(name, name), call_ended(name), verdict, 2, work.Tick()]))
        log = logged(*inputs, *[ended()] * (seed % 2))
        starts = [each.payload for each in log if isinstance(each.payload, events.ToolStarted)]
        asked = {each.payload.request_id for each in log if each.type == events.InputRequested.type}
        rows = audited(log)
        ran = [row for row in rows if row.outcome not in ("waiting", "not-started")]
        assert sorted(row.call for row in ran) == sorted(each.tool_call_id for each in starts), seed
        assert sorted(row.request for row in rows if row.request) == sorted(asked), seed
