import json
from itertools import islice

import pytest

from longhaul.scripted.script import MAX_TIMES, Say, ScriptError, Shell, parse


@pytest.mark.parametrize(
    "prompt",
    ["hello", "", "[]", "[1, 2]", '[{"name": "x"}]', '{"say": "x"}', '[{"say": "x"', "[" * 10_000],
    ids=lambda prompt: prompt[:20],
)
def test_a_prompt_that_is_no_script_is_echoed(prompt):
    assert parse(prompt).steps == (Say(say=prompt),)


def test_a_byte_order_mark_and_blank_lines_make_no_difference():
    prompt = '\ufeff\r\n\r\n[\r\n{"say": "a"},\r\n{"shell": "ls"}\r\n]\r\n\r\n'
    assert parse(prompt).steps == (Say(say="a"), Shell(shell="ls"))


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"say": 1}, "say"),
        ({"say": "a", "times": MAX_TIMES + 1}, "times"),
        ({"say": "a", "times": True}, "times"),
        ({"say": "a", "shell": "b"}, "has say, shell"),
        ({"shel": "ls"}, "has shel"),
        ({"shell": "a\0b"}, "shell"),
        ({"sleep": float("nan")}, "sleep"),
        ({"ask": "?", "options": ["a", 2]}, "options.1"),
        ({"usage": {"token": 1}}, "usage.token"),
        ({"rpc": "x-a.bc", "deadlineMs": 0}, "deadlineMs"),
        ({"parallel": []}, "between 1 and 100"),
        ({"parallel": [{"shell": "ls", "times": 101}]}, "between 1 and 100"),
        ({"refuse": 200}, "refuse"),
        ({"cut": False}, "cut"),
        ("ls", "must be an object"),
    ],
)
def test_a_bad_step_is_named_with_its_field(step, named):
    with pytest.raises(ScriptError, match=f"Step 2 .*{named}"):
        parse(json.dumps([{"say": "fine"}, step]))


def test_each_repetition_has_a_position_and_is_made_only_when_reached():
    script = parse(json.dumps([{"say": "a", "times": MAX_TIMES}] * 1000 + [{"say": "b"}]))
    last = 1000 * MAX_TIMES
    played = [(position, step.say) for position, step in islice(script.played(last - 1), 5)]
    assert played == [(last - 1, "a"), (last, "b")]


def test_a_bad_parallel_call_is_named_by_its_number():
    with pytest.raises(ScriptError, match=r"Step 1\.2 .*one of shell, tool, and has say"):
        parse(json.dumps([{"parallel": [{"shell": "ls"}, {"say": "a"}]}]))
