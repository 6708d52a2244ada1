"""An exception that nobody expected, wherever it arises in one session's work on a worker."""

import asyncio
import contextlib

import pytest

from longhaul import Client
from longhaul.extensions import Extension
from longhaul.extensions.agents import Provider, TurnResult
from longhaul.runtime.providers import scripted
from longhaul_contracts import events
from longhaul_contracts.errors import Code, Refusal
from tests.installation import eventually
from tests.log.test_log import edit, sql
from tests.runtime.sessions import ALLOW, first, logged, play, shell

SECRET = "hunter2-hunter2"
AGENT = {"provider": "faulty", "env": {"SOME_TOKEN": SECRET}}
WORK = {"shell": "echo kept > file"}


class Faulty(Extension):
    """Provides a scripted agent that fails, once, at the point that a test names."""

    def __init__(self):
        self.point = None
        self.helper_fails = asyncio.Event()

    def reach(self, point):
        if self.point == point:
            self.point = None
            raise ZeroDivisionError(f"{point} with {SECRET}")

    async def before_turn(self, session, prompt):
        session.mask(SECRET)

    def provider(self, name):
        return Provider(self._start) if name == "faulty" else None

    @contextlib.asynccontextmanager
    async def _start(self, launch):
        async def help_out():
            await self.helper_fails.wait()
            self.helper_fails.clear()
            self.reach("helper")

        self.reach("start")
        async with asyncio.TaskGroup() as tasks, scripted.start(launch) as player:
            helper = tasks.create_task(help_out())
            yield FaultyAgent(self, player, launch)
            helper.cancel()
        self.reach("close")


class FaultyAgent:
    def __init__(self, faults, player, launch):
        self._faults, self._player, self._launch = faults, player, launch
        self._has_run = False

    def __getattr__(self, name):
        return getattr(self._player, name)

    async def run(self, turn):
        self._has_run = False
        result = await self._player.run(turn)
        self._has_run = True
        (self._launch.cwd / "last").write_text("unsaved")
        self._faults.reach("run")
        point = self._faults.point
        if point not in ("settle", "close"):
            self._faults.point = None
        match point:
            case "helper":
                self._faults.point = point
                self._faults.helper_fails.set()
                await asyncio.Future()
            case "cancel":
                raise asyncio.CancelledError
            case "fence":
                raise Refusal(Code.FENCED, "Said by somebody else.")
            case "result":
                return TurnResult("exploded")
            case "report":
                # The journal refuses the first, in a batch with the second.
                self._launch.notify(events.TaskStarted.model_construct(task_id=""))
                await turn.said("m", "said before the end")
                await asyncio.Future()
        return result

    async def settle(self):
        if self._has_run:
            self._faults.reach("settle")


@pytest.fixture
def faulty(install):
    extension = Faulty()
    install(faulty=lambda: extension)
    return extension


async def reasons(session):
    return [each.reason for each in await logged(session, events.RuntimeDetached)]


@pytest.mark.parametrize(
    ("point", "code", "cause"),
    [
        ("start", "agent-failed", "ZeroDivisionError: start with ***"),
        ("run", "agent-failed", "ZeroDivisionError: run with ***"),
        ("settle", "internal-error", "ZeroDivisionError: settle with ***"),
        ("helper", "internal-error", "ZeroDivisionError: helper with ***"),
        ("cancel", "internal-error", "cancelled"),
        ("fence", "fenced", "Said by somebody else."),
        ("report", "invalid-frame", "A report could not be logged."),
        ("result", "internal-error", "ValidationError: TurnEnded: status"),
    ],
)
async def test_a_fault_fails_its_turn_with_the_cause_and_the_next_prompt_finds_the_files(
    faulty, client, caplog, point, code, cause
):
    session = await client.open(agent=AGENT, policy=ALLOW)
    faulty.point = point
    turn = await play(session, WORK)
    queued = await play(session, {"shell": "cat file last"})
    result = await turn.result()
    assert (result.status, result.error.code) == ("failed", f"longhaul.{code}")
    assert cause in result.error.message

    assert (await queued.result()).status == "completed"
    if point != "start":
        assert (await first(queued, events.ToolCompleted)).output == "kept\nunsaved"
    if point == "report":
        assert (await first(turn, events.MessageCompleted)).text == "said before the end"
    assert "lost" not in await reasons(session)
    assert SECRET not in caplog.text


async def test_a_fault_while_going_to_sleep_keeps_the_files_and_harms_no_other_session(
    faulty, installation, nats_url, tmp_path
):
    await installation.start(idle_seconds=0.1)
    async with Client(nats_url) as client:
        other = await client.open(agent="scripted", policy=ALLOW)
        busy = await play(other, {"shell": f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"})
        await first(busy, events.ToolStarted)
        session = await client.open(agent=AGENT, policy=ALLOW)
        faulty.point = "close"
        assert (await (await play(session, WORK)).result()).status == "completed"
        assert await eventually(lambda: reasons(session)) == ["drain"]
        assert await shell(session, "cat file") == "kept"
        (tmp_path / "go").touch()
        assert (await busy.result()).status == "completed"
        assert len(await logged(other, events.RuntimeAttached)) == 1


async def test_files_that_neither_a_result_nor_a_checkpoint_could_be_stored_for_are_kept(
    client, tmp_path
):
    session = await client.open(agent="scripted", policy=ALLOW)
    (tmp_path / "payloads/default").write_text("in the way")
    result = await (await play(session, {"shell": "echo kept > f; yes | head -c 700000"})).result()
    assert result.error.code == "longhaul.storage-failed"
    (tmp_path / "payloads/default").unlink()
    assert await shell(session, "cat f") == "kept"
    assert await reasons(session) == ["drain"]


async def test_a_session_that_a_worker_cannot_take_up_fails_each_prompt_once(client, postgres_url):
    session = await client.open(agent="scripted")
    harm = edit("events", "frame", "bodyHash", "someHash")
    sql(postgres_url, f"ALTER TABLE longhaul.events DISABLE TRIGGER events_never_change; {harm}")
    for turn in [await session.prompt(text) for text in "ab"]:
        assert "AssertionError" in (await turn.result()).error.message
    assert await reasons(session) == ["drain", "drain"]
