import asyncio

import psutil
import pytest

from longhaul.extensions.agents import Answered, Denied, Prompt
from longhaul.runtime.providers import scripted
from longhaul_contracts.errors import Code
from longhaul_contracts.events import ToolUse


@pytest.fixture
async def agent(new_launch):
    async with scripted.start(new_launch("scripted")) as agent:
        yield agent


async def forever(_):
    await asyncio.Event().wait()


async def test_a_plain_prompt_is_streamed_and_said_back(agent, new_turn):
    turn = new_turn("hello", speaker="Ada says:")
    result = await agent.run(turn)
    [(_, message_id, text)] = turn.log
    assert (result.status, result.text, text) == ("completed", "hello", "hello")
    assert turn.deltas == {("message", message_id): "hello"}


async def test_a_thought_is_reasoning_and_not_the_turns_text(agent, new_turn):
    turn = new_turn([{"say": "a"}, {"think": "hm"}])
    assert ((await agent.run(turn)).text, turn.all("reasoned")) == ("a", ["hm"])


async def test_ids_repeat_for_the_same_turn_and_for_nothing_else(agent, new_turn):
    first, again, other = (new_turn([{"say": "a", "times": 3}]) for _ in range(3))
    again.id, again.prompt = first.id, first.prompt
    for turn in (first, again, other):
        await agent.run(turn)
    assert first.log == again.log
    assert len({item_id for _, item_id, _ in first.log + other.log}) == 6


async def test_a_shell_step_runs_in_the_workspace_only_once_allowed(agent, new_turn, work):
    async def decide(tool):
        assert not list(work.iterdir())
        return Denied("no") if "denied" in tool.input["command"] else None

    command = r"touch made; printf 'a\377'; exit 3"
    turn = new_turn([{"shell": "touch denied"}, {"shell": command}], decide=decide)
    assert (await agent.run(turn)).status == "completed"
    assert [each.name for each in work.iterdir()] == ["made"]
    assert turn.all("hold")[1] == ToolUse(name="shell", kind="shell", input={"command": command})
    assert turn.all("ended") == [("error", "a\ufffd\nExit code 3")]
    assert list(turn.deltas.values()) == ["a\ufffd"]


async def test_a_shells_output_is_bounded(agent, new_turn):
    turn = new_turn([{"shell": f"head -c {scripted.OUTPUT_CHARS + 1234} /dev/zero >&2"}])
    await agent.run(turn)
    [(status, output)] = turn.all("ended")
    assert (status, output.count("\0")) == ("ok", scripted.OUTPUT_CHARS)
    assert output.endswith("[1,234 more characters were dropped]")


async def test_another_tool_is_held_and_ends_as_an_error(agent, new_turn):
    turn = new_turn([{"tool": "Write", "input": {"file_path": "a"}}])
    await agent.run(turn)
    assert turn.all("hold") == [ToolUse(name="Write", kind="edit", input={"file_path": "a"})]
    assert [status for status, _ in turn.all("ended")] == ["error"]


async def test_the_answer_to_a_question_is_said(agent, new_turn):
    async def answer(questions):
        return Answered({questions[0].id: [questions[0].options[1].label]})

    turn = new_turn([{"ask": "Which?", "options": ["a", "b"]}], answer=answer)
    assert (await agent.run(turn)).text == "b"
    assert turn.all("ask")[0][0].text == "Which?"


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ({"fail": "why"}, Code.MODEL_ERROR, "why"),
        ({"say": "why \ud800"}, Code.MODEL_ERROR, "half of a surrogate pair"),
        ({"sleep": "long"}, Code.MODEL_ERROR, "Step 1"),
    ],
)
async def test_a_failing_step_ends_the_turn(agent, new_turn, step, code, words):
    turn = new_turn([step, {"say": "unreached"}])
    result = await agent.run(turn)
    assert (result.status, result.error.code, turn.log) == ("failed", code, [])
    assert words in result.error.message


async def test_spending_adds_up_within_a_turn(agent, new_turn):
    for _ in range(2):
        result = await agent.run(new_turn([{"usage": {"tokens": 900, "usd": 0.25}, "times": 2}]))
        assert (result.input_tokens, result.usd) == (1800, 0.5)


@pytest.mark.parametrize(
    "step", [{"sleep": 600}, {"shell": "true"}, {"ask": "?"}, {"say": "a", "times": 1_000_000}]
)
async def test_an_interrupt_ends_any_wait(agent, new_turn, until, step):
    turn = new_turn([{"say": "go"}, step], decide=forever, answer=forever)
    running = asyncio.create_task(agent.run(turn))
    await until(lambda: turn.log)
    await agent.interrupt()
    assert (await running).status == "interrupted"
    assert (await agent.run(new_turn("next"))).text == "next"


async def test_an_interrupt_kills_a_shell_and_keeps_its_output(agent, new_turn, until):
    turn = new_turn([{"shell": "echo $$; sleep 600"}])
    running = asyncio.create_task(agent.run(turn))
    [pid] = (await until(lambda: turn.deltas)).values()
    await agent.interrupt()
    await running
    assert turn.all("ended") == [("interrupted", pid)]
    assert not psutil.pid_exists(int(pid))


async def test_steers_are_played_after_the_current_step_and_a_late_one_never(agent, new_turn):
    async def decide(_):
        await agent.steer(Prompt("s1", '[{"say": "b"}, {"say": "c"}]'))
        await agent.steer(Prompt("s2", "d"))

    turn = new_turn([{"shell": "true"}, {"say": "e"}], decide=decide)
    await agent.run(turn)
    assert turn.served == ["s1", "s2"]
    assert (turn.order[:2], turn.all("said")) == (["hold", "ended"], ["b", "c", "d", "e"])

    await agent.steer(Prompt("s3", "late"))
    turn = new_turn("next")
    await agent.run(turn)
    assert (turn.served, turn.all("said")) == ([], ["next"])


async def test_a_resumed_turn_goes_on_after_the_last_logged_step(agent, new_turn):
    first = new_turn([{"say": "a", "times": 2}, {"shell": "true"}, {"ask": "?"}, {"say": "b"}])
    await agent.run(first)
    whole = [entry[:2] for entry in first.log]
    for logged, left in (5, 7), (4, 6), (3, 4), (2, 2), (1, 1), (0, 0):
        del first.steps[logged:]
        turn = first.resumed()
        assert (await agent.run(turn)).status == "completed"
        assert [entry[:2] for entry in turn.log] == whole[left:]


@pytest.mark.parametrize("step", [{"shell": "true"}, {"ask": "?"}])
async def test_a_step_that_waited_is_taken_up_and_nothing_before_it(agent, new_turn, until, step):
    first = new_turn([{"usage": {"tokens": 9}}, step], decide=forever, answer=forever)
    running = asyncio.create_task(agent.run(first))
    [waiting] = await until(lambda: first.log)
    await agent.suspend()
    assert ((await running).status, running.result().input_tokens) == ("suspended", 9)
    turn = first.resumed(pending=[waiting[1]])
    assert ((await agent.run(turn)).input_tokens, turn.log[0]) == (0, waiting)


async def test_a_steer_goes_on_after_its_pause_and_then_the_prompt(agent, new_turn, until):
    steers = [Prompt("s1", "b"), Prompt("s2", '[{"say": "c"}, {"sleep": 600}, {"say": "d"}]')]

    async def decide(_):
        for steer in steers:
            await agent.steer(steer)

    first = new_turn([{"shell": "true"}, {"say": "e"}], decide=decide)
    running = asyncio.create_task(agent.run(first))
    await until(lambda: "c" in first.all("said"))
    await agent.suspend()
    assert (await running).status == "suspended"
    turn = first.resumed(steers=steers)
    await agent.run(turn)
    assert (turn.all("said"), turn.served) == (["d", "e"], [])


async def test_parallel_calls_run_together_and_keep_their_own_output(agent, new_turn):
    meeting = "touch {}; until [ -e a -a -e b ]; do sleep 0.01; done; echo {}"
    turn = new_turn([{"parallel": [{"shell": meeting.format(x, x)} for x in "ab"]}, {"say": "met"}])
    assert (await agent.run(turn)).text == "met"
    assert sorted(turn.all("ended")) == [("ok", "a\n"), ("ok", "b\n")]


async def test_an_interrupt_ends_each_parallel_call(agent, new_turn, until):
    turn = new_turn([{"parallel": [{"shell": "echo up; sleep 600", "times": 2}]}])
    running = asyncio.create_task(agent.run(turn))
    await until(lambda: len(turn.deltas) == 2)
    await agent.interrupt()
    assert ((await running).status, turn.all("ended")) == (
        "interrupted",
        [("interrupted", "up\n")] * 2,
    )


async def test_a_refusal_or_a_cut_is_reported_as_a_retry(agent, new_turn):
    turn = new_turn([{"refuse": 429, "retryAfter": 0.01, "times": 2}, {"cut": True}, {"say": "a"}])
    assert (await agent.run(turn)).text == "a"
    assert [each[1:] for each in turn.retries] == [(429, 0.01), (429, 0.01), (None, None)]
