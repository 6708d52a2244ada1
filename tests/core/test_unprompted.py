from longhaul_contracts import commands, events, work
from tests.core.story import STOP, bound, ended, given, prompt, running, sent


def test_a_turn_that_the_agent_starts_serves_no_prompt_and_the_next_prompt_waits():
    session = given(*running(), ended())
    assert session.when(work.Woke()) == ["turn.started"]
    assert session.when(prompt("p2")) == []
    assert session.when(ended("t2")) == ["turn.completed completed", "turn.started p2"]
    assert session.last(events.TurnCompleted).command_ids == []


def test_an_agent_starts_no_turn_within_another_or_after_a_stop():
    assert given(*running()).when(work.Woke()) == []
    assert given(*running(), ended(), STOP).when(work.Woke()) == []
    assert given(bound()).when(work.Woke()) == []


def test_a_change_of_one_limit_keeps_the_other():
    changes = ({"memory_mb": 512, "cpus": 2}, {"cpus": 0.5}, None)
    session = given(bound(), *(sent(commands.Configure(limits=each)) for each in changes))
    assert session.state.limits == commands.ResourceLimits(memory_mb=512, cpus=0.5)
