from longhaul.agent_files import assertions
from longhaul.agent_files.cases import Expectations
from longhaul_contracts import events


def test_loading_a_tool_breaks_no_expectation():
    calls = [
        assertions.Call(
            events.ToolStarted(turn_id="t", tool_call_id=name, name=name, kind=kind, input={}),
            False,
        )
        for name, kind in [("ToolSearch", "other"), ("WebFetch", "fetch")]
    ]
    usage = events.Usage(input_tokens=0, output_tokens=0, steps=2, seconds=0)
    turn = events.TurnCompleted(
        turn_id="t", command_ids=[], status="completed", text="", usage=usage
    )

    def failures(**expect):
        return list(assertions.failures(Expectations.model_validate(expect), turn, calls))

    assert failures(most={"steps": 1}, tools={"notCalled": ["other"], "called": ["fetch"]}) == []
    assert failures(most={"steps": 0}) == ["It took 1 steps, and the most is 0"]
    assert len(failures(tools={"notCalled": ["ToolSearch"]})) == 1
