"""A log means the same whatever the limits are when it is read."""

from functools import reduce
from typing import get_args

import pytest

from longhaul.core.session.decide import decide
from longhaul.core.session.evolve import evolve
from longhaul.core.session.state import State
from longhaul_contracts import events, limits
from tests.core.story import call, given, prompt, running


def folded(log):
    return reduce(lambda state, event: evolve(state, event, 0), log, State())


def as_first_released(log):
    return [each.model_copy(update={"placement": None, "ends_turn": None}) for each in log]


def steering(count):
    return given(*running(), *(prompt(f"s{number}", "steer") for number in range(count)))


def calling_after_a_block(count):
    session = given(*running(allow=["*"]))
    session.log.append(events.GuardBlocked(turn_id="t1", guard="stuck", detail="A loop."))
    session.state = folded(session.log)
    for number in range(count):
        session.when(call(f"c{number}"))
    return session


@pytest.mark.parametrize("later", [1, 30])
def test_a_steer_stays_where_it_was_put_when_the_limit_changes(monkeypatch, later):
    monkeypatch.setattr(limits, "STEERS_PER_TURN", 2)
    log = steering(3).log
    received = [each for each in log if isinstance(each, events.CommandReceived)]
    assert [each.placement for each in received] == [None, "steer", "steer", "queue"]
    monkeypatch.setattr(limits, "STEERS_PER_TURN", later)
    state = folded(log)
    assert (len(state.turn.steers), len(state.queue)) == (2, 1)


@pytest.mark.parametrize("later", [1, 30])
def test_the_same_call_ends_a_blocked_turn_when_the_limit_changes(monkeypatch, later):
    monkeypatch.setattr(limits, "CALLS_AFTER_BLOCK", 2)
    logs = [calling_after_a_block(count).log for count in (1, 2)]
    monkeypatch.setattr(limits, "CALLS_AFTER_BLOCK", later)
    assert [folded(log).turn.interrupting for log in logs] == [False, True]


def test_a_log_without_the_choices_folds_by_the_limits_of_the_first_release(monkeypatch):
    monkeypatch.setattr(limits, "STEERS_PER_TURN", 2)
    monkeypatch.setattr(limits, "CALLS_AFTER_BLOCK", 2)
    state = folded(as_first_released(steering(25).log))
    assert (len(state.turn.steers), len(state.queue)) == (24, 1)
    logs = [as_first_released(calling_after_a_block(count).log) for count in (7, 8)]
    assert [folded(log).turn.interrupting for log in logs] == [False, True]


def test_every_event_is_in_a_union():
    defined = {
        each for each in events.Payload.__subclasses__() if each.__module__ == events.__name__
    }
    assert defined == set(get_args(events.AnyEvent))


def test_an_input_without_a_rule_is_an_error():
    with pytest.raises(AssertionError):
        decide(State(), events.Heartbeat(worker="w"), 0)
