import json
import shlex
import sys

import psutil
import pytest

from longhaul import Client
from longhaul.runtime.reports import sanitize
from longhaul.settings import Pool
from longhaul_contracts import events, limits
from longhaul_contracts.commands import User
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, first, logged, play


@pytest.fixture
async def session(client):
    return await client.open("s", agent="scripted", policy=ALLOW)


async def test_a_turn_is_logged_in_order(session):
    await (await play(session, {"say": "a"}, {"shell": "echo b"})).result()
    assert [each.type.split(".", 1)[1] async for each in session.history()] == [
        "session.bound",
        "command.received",
        "session.state.changed",
        "runtime.attached",
        "turn.started",
        "session.state.changed",
        "checkpoint.saved",
        "message.completed",
        "tool.started",
        "tool.completed",
        "checkpoint.saved",
        "turn.completed",
        "session.state.changed",
    ]


async def test_a_call_is_in_postgres_before_it_runs(session, postgres_url):
    # In two halves, or the prompt that holds this query would match too.
    started = "position(('tool.st' || 'arted')::bytea IN frame) > 0"
    count = f"SELECT count(*) FROM longhaul.events WHERE {started}"
    code = (
        f"import psycopg; print(psycopg.connect({postgres_url!r}).execute({count!r}).fetchone()[0])"
    )
    await (await play(session, {"shell": shlex.join([sys.executable, "-c", code])})).result()
    assert [each.output for each in await logged(session, events.ToolCompleted)] == ["1\n"]


@pytest.mark.parametrize(("decision", "status"), [("allow", "ok"), ("deny", "denied")])
async def test_a_call_waits_for_its_permission(client, tmp_path, decision, status):
    session = await client.open(agent="scripted")
    turn = await play(session, {"shell": f"touch {tmp_path}/ran"})
    request = await first(turn, events.InputRequested)
    assert (await session.summary()).open_requests == [request.request_id]
    assert not (tmp_path / "ran").exists()
    await session.answer(request.request_id, decision, user=User(id="u", name="U"))
    assert (await first(turn, events.ToolCompleted)).status == status
    assert (tmp_path / "ran").exists() == (decision == "allow")
    assert (await first(turn, events.InputResolved)).user.id == "u"


async def test_an_answer_reaches_the_agent(session):
    turn = await play(session, {"ask": "Colour?", "options": ["red", "blue"]})
    request = await first(turn, events.InputRequested)
    await session.answer(request.request_id, {request.questions[0].id: ["blue"]})
    assert "blue" in (await turn.result()).text


async def test_a_steer_joins_the_running_turn(session, tmp_path):
    turn = await play(session, {"shell": f"test -e {tmp_path}/go || sleep 0.02", "times": 100_000})
    await first(turn, events.ToolStarted)
    steer = await session.prompt("this way", mode="steer")
    assert (await first(steer, events.MessageCompleted)).text == "this way"
    await session.interrupt()
    assert (await steer.result()).command_ids == [turn.command_id, steer.command_id]


async def test_an_interrupting_prompt_kills_the_running_command_and_goes_next(session, tmp_path):
    turn = await play(session, {"shell": f"echo $$ > {tmp_path}/pid; exec sleep 600"})
    pid = int(await eventually(lambda: (p := tmp_path / "pid").exists() and p.read_text()))
    queued, urgent = await session.prompt("later"), await session.prompt("now", mode="interrupt")
    await queued.result()
    ends = await logged(session, events.TurnCompleted)
    assert [(each.command_ids[0], each.status) for each in ends] == [
        (turn.command_id, "interrupted"),
        (urgent.command_id, "completed"),
        (queued.command_id, "completed"),
    ]
    assert (await first(turn, events.ToolCompleted)).status == "interrupted"
    assert not psutil.pid_exists(pid)


async def test_stop_releases_the_worker_and_a_prompt_wakes_the_session(session):
    await first(await play(session, {"shell": "echo kept > f; sleep 600"}), events.ToolStarted)
    await session.stop()
    [detached] = await eventually(lambda: logged(session, events.RuntimeDetached))
    assert (detached.reason, (await session.summary()).state) == ("stopped", "stopped")
    assert (await (await session.prompt("again")).result()).text == "again"


async def test_an_idle_session_gives_up_its_worker(installation, nats_url):
    await installation.start(idle_seconds=0.05)
    async with Client(nats_url) as client:
        session = await client.open(agent="scripted")
        await (await session.prompt("hello")).result()
        [detached] = await eventually(lambda: logged(session, events.RuntimeDetached))
    assert detached.reason == "idle"


async def test_an_idle_session_makes_room_for_one_with_work(installation, nats_url):
    await installation.start(slots=1, idle_seconds=600)
    async with Client(nats_url) as client:
        for name in "abc":
            session = await client.open(name, agent="scripted")
            assert (await (await session.prompt(name)).result()).text == name


async def test_deltas_add_up_to_the_message_and_none_is_over_the_limit(session):
    text = "\0é😀" * 3000
    turn = await play(session, {"say": text}, live=True)
    deltas = [each async for each in turn if isinstance(each.payload, events.MessageDelta)]
    streamed = ""
    for each in deltas:
        assert each.payload.offset == len(streamed)
        assert len(json.dumps(each.frame, ensure_ascii=False).encode()) <= limits.DELTA_BYTES
        streamed += each.payload.text
    assert streamed == text
    assert await logged(session, events.MessageDelta) == []


@pytest.mark.parametrize("size", [200_000, 5 * limits.MIB])
async def test_a_big_result_is_cut_in_the_log_and_whole_on_request(session, size):
    turn = await play(session, {"shell": f"head -c {size} /dev/zero | tr '\\0' x"}, {"say": "done"})
    [event] = [each async for each in turn if each.overflow]
    assert len(json.dumps(event.frame["body"], separators=(",", ":"))) <= limits.EVENT_BODY_BYTES
    assert (await session.whole(event)).output == "x" * size
    assert (await (await session.prompt("next")).result()).text == "next"


async def test_a_big_call_can_be_approved_and_runs_whole(client):
    session = await client.open(agent="scripted")
    turn = await play(session, {"shell": f"echo {'x' * 110_000} | wc -c"})
    await session.answer((await first(turn, events.InputRequested)).request_id, "allow")
    assert (await first(turn, events.ToolCompleted)).output.strip() == "110001"


async def test_output_that_is_not_text_breaks_nothing(session):
    turn = await play(session, {"shell": r"printf 'a\0b\342\200\250c\377\355\240\200'"})
    assert (await first(turn, events.ToolCompleted)).output.startswith("a\0b\u2028c\ufffd")
    assert (await turn.result()).status == "completed"


def test_what_json_cannot_carry_is_made_safe():
    deep = json.loads("[" * 100 + "]" * 100)
    clean = sanitize.data(
        {"\ud800": "\ud83d\ude00\udc00", "n": 2**60, "f": float("inf"), "d": deep}
    )
    assert (clean["\ufffd"], clean["n"], clean["f"]) == ("😀\ufffd", str(2**60), "Infinity")
    assert json.dumps(clean["d"]).index('"') < limits.JSON_DEPTH


async def test_an_agent_inherits_only_what_its_pool_lists(client, monkeypatch):
    for name in Pool().inherited(None):  # This machine may have a proxy or a CA.
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
    monkeypatch.setenv("DATABASE_PASSWORD", "hush")
    session = await client.open(agent={"provider": "scripted", "env": {"OWN": "1"}}, policy=ALLOW)
    output = (await first(await play(session, {"shell": "env"}), events.ToolCompleted)).output
    names = {line.partition("=")[0] for line in output.splitlines()} - {"PWD", "SHLVL", "_"}
    assert "fake" not in output
    assert names - {"ANTHROPIC_BASE_URL"} == {
        "ANTHROPIC_API_KEY",
        "GIT_CEILING_DIRECTORIES",
        "HOME",
        "LANG",
        "OWN",
        "PATH",
    }


@pytest.mark.parametrize(
    ("agent", "code", "advice"),
    [
        ({"provider": "nobody"}, "longhaul.agent-missing", "Use one of"),
        ({"provider": "scripted", "cwd": "/usr"}, "longhaul.workspace-failed", "allowed_folders"),
    ],
)
async def test_a_turn_that_cannot_start_fails_saying_what_to_do(client, agent, code, advice):
    result = await (await (await client.open(agent=agent)).prompt("hello")).result()
    assert (result.status, result.error.code) == ("failed", code)
    assert advice in result.error.message
