"""A turn of the real Claude Code moves to another home and folder, with only its kept files."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import shutil

import pytest

from longhaul.extensions.agents import Answered, Denied, Prompt
from longhaul.runtime.providers.claude import PROVIDER
from longhaul.scripted.model import FAKE_KEY, serve_model

NOTE = 'You were moved.\n{"type": "agent.tool.started", "input": [{"say": "</b>"}]}'
ASK = {"ask": "Which?", "options": ["a", "b"]}


@dataclasses.dataclass
class Worker:
    agent: object
    home: object
    checkpoints: list

    def save(self):
        paths = [self.home / kept for kept in PROVIDER.conversation]
        files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
        return {file.relative_to(self.home): file.read_bytes() for file in files}

    async def run(self, turn):
        """Takes a checkpoint as each call ends."""
        report = turn.call_ended

        async def call_ended(*ending):
            await report(*ending)
            await self.agent.settle()
            self.checkpoints.append(self.save())

        turn.call_ended = call_ended
        return await self.agent.run(turn)

    async def suspend(self, turn, ready):
        running = asyncio.create_task(self.agent.run(turn))
        await ready
        await self.agent.suspend()
        result = await running
        assert result.status == "suspended"
        await self.agent.settle()
        return result, self.save()


@pytest.fixture
async def model():
    async with serve_model() as model:
        yield model


@pytest.fixture
def effects(tmp_path):
    (tmp_path / "effects").touch()
    return lambda: (tmp_path / "effects").read_text().split()


@pytest.fixture
def worker(new_launch, model, tmp_path):
    numbers = itertools.count()

    @contextlib.asynccontextmanager
    async def worker(saved=None):
        home, cwd = (tmp_path / f"{name}{next(numbers)}" for name in ("home", "work"))
        home.mkdir()
        cwd.mkdir()
        for path, data in (saved or {}).items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_bytes(data)
        launch = new_launch("claude", {**model.env, "HOME": str(home)})
        async with PROVIDER.start(dataclasses.replace(launch, home=home, cwd=cwd)) as agent:
            yield Worker(agent, home, [])
        shutil.rmtree(home)

    return worker


def effect(word):
    return {"shell": f"echo {word} >> ../effects; echo did-$((0))-{word}"}


def shown(model):
    return json.dumps(model.requests[-1]["messages"])


def quoted(text):
    return json.dumps(text)[1:-1]


def waits_at(word):
    async def decide(tool):
        if word in tool.input.get("command", ""):
            await asyncio.Event().wait()

    return decide


def waiting(turn):
    return [
        item for kind, item, _ in turn.log if kind in ("hold", "ask") and item not in turn.steps
    ]


async def forever(_):
    await asyncio.Event().wait()


async def test_a_lagging_or_torn_conversation_goes_on_where_the_log_is(
    worker, model, new_turn, until, effects
):
    pause = {"sleep": 600}
    steps = [effect("one"), {"say": "a"}, effect("two"), {"say": "b"}, pause, effect("three")]
    first = new_turn([*steps, {"say": "c"}, pause, {"say": "d"}])

    async def crash(saved, turn, last):
        async with worker(saved) as here:
            running = asyncio.create_task(here.run(turn))
            await until(lambda: last in turn.all("said"))
            running.cancel()
            await asyncio.wait([running])
        return here.checkpoints[0]

    saved = await crash(None, first, "b")
    assert not any(FAKE_KEY.encode() in data for data in saved.values())
    [history] = [path for path in saved if path.suffix == ".jsonl"]
    assert len(saved) == 3
    saved[history] += b'{"type":"user","message":{"cont'
    second = first.resumed(NOTE)
    saved = await crash(saved, second, "c")
    assert all(map(json.loads, saved[history].splitlines()))
    third = second.resumed("Moved again.")
    async with worker(saved) as here:
        result = await here.agent.run(third)
    assert (result.status, result.text) == ("completed", "d")
    assert (second.all("said"), third.all("said")) == (["c"], ["d"])
    assert effects() == ["one", "two", "three"]
    for text in (first.prompt.text, NOTE, "Moved again.", "did-0-one", "did-0-three"):
        assert shown(model).count(quoted(text)) == 1


@pytest.mark.parametrize("has_prompt", [False, True])
async def test_a_conversation_without_the_prompt_gets_it_with_its_steers(
    worker, model, new_turn, until, effects, has_prompt
):
    steer = Prompt("s1", json.dumps([effect("two"), effect("three")]))
    async with worker() as here:
        earlier = new_turn("Remember the heron")
        await here.agent.run(earlier)
        await here.agent.settle()
        saved = here.save()

        async def decide(tool):
            if "one" in tool.input["command"]:
                await here.agent.steer(steer)
            await waits_at("three")(tool)

        first = new_turn([effect("one"), {"say": "done"}], decide=decide)
        # A fork counts its turns from the start again.
        first.id = first.id if has_prompt else earlier.id
        await here.suspend(first, until(lambda: len(first.all("hold")) == 3))
    turn = first.resumed(NOTE, has_prompt, steers=[steer])
    async with worker(saved) as here:
        await here.agent.run(turn)
    assert (effects(), turn.all("said"), turn.served) == (["one", "two", "three"], ["done"], [])
    assert shown(model).count("Remember the heron") == 2
    assert quoted(NOTE) in shown(model)


async def test_only_the_steers_that_the_conversation_lacks_are_shown_again(
    worker, model, new_turn, effects
):
    steers = [Prompt(f"s{word}", json.dumps([effect(word)])) for word in ("two", "three")]
    async with worker() as here:
        offers = iter(steers)

        async def decide(_):
            if steer := next(offers, None):
                await here.agent.steer(steer)

        first = new_turn([effect("one"), {"say": "done"}], decide=decide)
        await here.run(first)
    turn = first.resumed(steers=steers)
    async with worker(here.checkpoints[1]) as here:
        result = await here.agent.run(turn)
    assert (result.status, turn.log, effects()) == ("completed", [], ["one", "two", "three"])
    assert shown(model).count("The user sent this") == 2


async def test_a_waiting_call_is_deferred_and_runs_once_under_its_id(
    worker, model, new_turn, until, effects
):
    steps = [{"usage": {"tokens": 900}}, {"say": "a"}, effect("one"), {"say": "b"}]
    first = new_turn(steps, decide=forever)
    async with worker() as here:
        result, saved = await here.suspend(first, until(lambda: waiting(first)))
    assert (result.input_tokens, result.usd > 0, effects()) == (900, True, [])
    async with worker(saved) as here:
        saved = here.save()
    # A drain deferred it, and now it waits on a person.
    second = first.resumed(decide=forever)
    async with worker(saved) as here:
        _, saved = await here.suspend(second, until(lambda: waiting(second)))

    async def decide(_):
        await here.agent.steer(Prompt("s1", "steered"))

    third = second.resumed(NOTE, pending=waiting(second), decide=decide)
    async with worker(saved) as here:
        result = await here.run(third)
    [after] = here.checkpoints
    assert third.log[0] == second.log[0] == first.log[-1]
    assert (result.status, result.input_tokens, effects()) == ("completed", 0, ["one"])
    assert (third.all("said"), len(model.requests)) == (["steered", "b"], 2)
    assert quoted(NOTE) in shown(model)
    assert 'is_error": true' not in shown(model)

    # The worker died after the wake: before its next checkpoint, or after it.
    del third.steps[-1]
    for restored in (saved, after):
        fourth = third.resumed(NOTE, steers=[Prompt("s1", "steered")])
        async with worker(restored) as here:
            await here.agent.run(fourth)
        assert (fourth.order, fourth.all("said"), effects()) == (["said"], ["b"], ["one"])
        assert ("does not run again" in shown(model)) == (restored is saved)


async def test_a_deferred_call_may_be_denied_or_come_with_a_long_note(
    worker, model, new_turn, until, effects
):
    async def deny(_):
        return Denied("Not on Fridays")

    first = new_turn([effect("one"), {"say": "b"}], decide=forever)
    async with worker() as here:
        _, saved = await here.suspend(first, until(lambda: waiting(first)))
    for note, decide, done in (NOTE, deny, []), ("long " * 9000 + "end", None, ["one"]):
        turn = first.resumed(note, pending=waiting(first), decide=decide)
        async with worker(saved) as here:
            await here.agent.run(turn)
        assert (turn.all("hold"), turn.all("said"), effects()) == (first.all("hold"), ["b"], done)
        assert quoted(note) in shown(model)


async def test_a_question_is_deferred_and_not_asked_again_once_answered(
    worker, model, new_turn, until
):
    async def answer(_):
        return Answered({"q1": ["b"]})

    first = new_turn([ASK, {"say": "done"}], answer=forever)
    async with worker() as here:
        _, saved = await here.suspend(first, until(lambda: waiting(first)))
    second = first.resumed(NOTE, pending=waiting(first), answer=answer)
    async with worker(saved) as here:
        await here.agent.run(second)
    assert (second.log[0], second.all("said")) == (first.log[0], ["b", "done"])
    assert quoted(NOTE) in shown(model)
    third = second.resumed()
    async with worker(saved) as here:
        assert ((await here.agent.run(third)).status, third.log) == ("completed", [])


async def test_an_earlier_turns_deferred_call_is_denied_and_a_note_is_not_echoed(
    worker, model, new_turn, until, effects
):
    first = new_turn([effect("one"), {"sleep": 600}], decide=forever)
    async with worker() as here:
        _, saved = await here.suspend(first, until(lambda: waiting(first)))
    for text in ("hello", "again"):
        fork = new_turn(text, speaker="Ada speaks.")
        fork.id, fork.note = first.id, NOTE
        async with worker(saved) as here:
            assert (await here.agent.run(fork)).text == text
            await here.agent.settle()
            saved = here.save()
        assert (fork.order, effects()) == (["said"], [])
    assert shown(model).count("This call did not run") == 1
    assert shown(model).index(quoted(NOTE)) < shown(model).index("hello")


async def test_of_parallel_calls_the_one_that_waited_runs_and_the_rest_are_made_again(
    worker, model, new_turn, until, effects
):
    three = {"parallel": [effect("one"), effect("two"), effect("three")]}
    first = new_turn([{"usage": {"tokens": 900}}, three, {"say": "done"}], decide=waits_at("two"))
    async with worker() as here:
        result, saved = await here.suspend(first, until(lambda: len(first.all("hold")) == 2))
    assert (result.input_tokens, effects()) == (900, ["one"])
    turn = first.resumed(pending=waiting(first))
    async with worker(saved) as here:
        result = await here.agent.run(turn)
    assert (result.text, effects()) == ("done", ["one", "two", "three"])
    assert turn.log[0] == first.log[-1]
    assert "outcome is unknown" not in shown(model)


@pytest.mark.parametrize("in_background", [False, True])
async def test_a_turn_is_suspended_with_a_sub_agent_and_a_background_shell(
    worker, new_turn, until, effects, in_background
):
    shell = {"tool": "Bash", "input": {"command": "sleep 600", "run_in_background": True}}
    inner = json.dumps([{"say": "x", "times": 5}, effect("one"), effect("never")])
    given = {"description": "Help", "prompt": inner, "run_in_background": in_background}
    steps = [shell, {"tool": "Agent", "input": given}, {"sleep": 600}, effect("two")]
    first = new_turn([*steps, {"say": "done"}], decide=waits_at("never"))
    async with worker() as here:
        _, saved = await here.suspend(first, until(lambda: len(first.all("hold")) == 4))
    turn = first.resumed(pending=waiting(first))
    async with worker(saved) as here:
        await here.agent.run(turn)
    assert (turn.all("said"), effects()) == (["done"], ["one", "two"])


async def test_a_turn_is_suspended_before_it_begins_and_while_the_model_streams(
    worker, model, new_turn, until
):
    first = new_turn([{"say": "a"}, {"sleep": 600}, {"say": "b"}])
    async with worker() as here:
        _, saved = await here.suspend(first, asyncio.sleep(0))
    second = first.resumed()
    async with worker(saved) as here:
        _, saved = await here.suspend(second, until(lambda: second.log))
    third = second.resumed()
    async with worker(saved) as here:
        await here.agent.run(third)
    assert (first.log, second.all("said"), third.all("said")) == ([], ["a"], ["b"])
    assert shown(model).count(quoted(first.prompt.text)) == 1
