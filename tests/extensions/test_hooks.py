"""When a worker runs each hook, and what becomes of a turn whose hook goes wrong."""

import asyncio
import contextlib

import pytest

from longhaul import Client
from longhaul.extensions import Extension, Profile, Tool
from longhaul.settings import BadSettings
from longhaul_contracts import bootstrap, events
from tests.runtime.sessions import ALLOW, logged, play, shell

AGENT = {"provider": "scripted", "env": {"KEY": "${KEY}"}}
HOOKS = [
    *("credential", "prepare_workspace", "before_turn", "instructions", "tools"),
    *("sync_workspace", "after_turn"),
]


class Probe(Extension):
    """Notes each hook, and does there whatever the test has put in `faults`."""

    def __init__(self):
        self.ran, self.faults = [], {}

    async def _at(self, hook, context, result=None):
        self.ran.append(hook)
        return await self.faults.pop(hook)(context) if hook in self.faults else result

    async def credential(self, context, name):
        return await self._at("credential", context, "from-the-vault")

    async def instructions(self, context, instructions):
        return await self._at("instructions", context, instructions)

    async def tools(self, context):
        probe = bootstrap.Tool(name="probe", description="", input_schema={"type": "object"})
        return await self._at("tools", context, [Tool(probe, lambda _: self._at("tool", context))])

    async def prepare_workspace(self, context, prompt):
        (context.cwd / "given").write_text(str(prompt.extensions))
        await self._at("prepare_workspace", context)

    async def before_turn(self, context, prompt):
        await self._at("before_turn", context)

    async def sync_workspace(self, context, end):
        await self._at("sync_workspace", context)

    async def after_turn(self, context, end):
        await self._at("after_turn", context)


async def raises(context):
    raise ValueError("only-the-extension-knows-this")


async def exits(context):
    raise SystemExit("only-the-extension-knows-this")


async def hangs(context):
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Future()
    await asyncio.sleep(1)


@pytest.fixture
def probe():
    return Probe()


@pytest.fixture
def hook_seconds():
    return 60


@pytest.fixture
async def client(installation, install, nats_url, probe, hook_seconds):
    install(probe=lambda: probe)
    await installation.start(hook_seconds=hook_seconds)
    async with Client(nats_url) as client:
        yield client


async def test_hooks_run_in_order_and_see_each_prompts_extensions(client, probe):
    session = await client.open(agent=AGENT, policy=ALLOW)
    for number in (1, 2):
        await (await play(session, {"shell": "cat given"}, extensions={"n": number})).result()
    outputs = [each.output for each in await logged(session, events.ToolCompleted)]
    assert outputs == ["{'n': 1}", "{'n': 2}"]
    assert probe.ran == HOOKS + [each for each in HOOKS if each != "tools"]
    assert await shell(session, "echo $KEY") == "***"


@pytest.mark.parametrize(
    ("fault", "code", "hook_seconds"),
    [
        (raises, "longhaul.hook-failed", 60),
        (exits, "longhaul.hook-failed", 60),
        (hangs, "longhaul.hook-timeout", 0.5),
    ],
)
async def test_a_hook_that_goes_wrong_fails_its_turn_and_the_session_goes_on(
    client, probe, fault, code
):
    for hook in HOOKS:
        probe.faults[hook] = fault
        session = await client.open(agent=AGENT, policy=ALLOW)
        error = (await (await play(session, {"shell": "touch work"})).result()).error
        assert (error.code, error.message.split()[0]) == (code, f"Probe.{hook}")
        assert "only-the-extension" not in error.message
        kept = "work" if hook in ("sync_workspace", "after_turn") else ""
        assert await shell(session, "ls | grep work || true") == kept
    probe.faults["tool"] = fault
    assert (await (await play(session, {"tool": "probe"})).result()).status == "completed"
    assert code in (await logged(session, events.ToolCompleted))[-1].output


async def test_a_hook_that_returns_the_wrong_thing_is_named(client, probe):
    async def a_number(context):
        return 7

    for hook in ("credential", "instructions", "tools"):
        probe.faults[hook] = a_number
        session = await client.open(agent=AGENT)
        error = (await (await session.prompt("hello")).result()).error
        assert error.message.startswith(f"Probe.{hook} must return")


async def test_product_events_are_logged_within_their_limits(client, probe):
    session = await client.open(agent=AGENT)

    async def emitting(event_type, payload):
        probe.faults["before_turn"] = lambda context: context.emit(event_type, payload)
        return (await (await session.prompt("hello")).result()).error

    values = [{"a": None, "b": ["\0"]}, None, "x" * 65_000]
    for value in values:
        assert await emitting("product.shop.seen", value) is None
    assert "over the limit" in (await emitting("product.shop.seen", "x" * 66_000)).message
    for wrong in ("agent.turn.completed", 'product.a"b', "product.ab\n"):
        assert "must match" in (await emitting(wrong, {})).message
    seen = [each.frame["body"] async for each in session.history() if "product" in each.type]
    assert seen == [{"type": "product.shop.seen", "payload": value} for value in values]


async def test_an_extension_with_a_profile_sees_only_its_sessions(client, probe):
    probe.profile = Profile("shop", 1)
    await (await (await client.open(agent="scripted")).prompt("hello")).result()
    assert probe.ran == []
    profile = {"name": "shop", "version": 1, "data": {}}
    await (await (await client.open(agent="scripted", profile=profile)).prompt("hello")).result()
    assert "before_turn" in probe.ran


class Blocking(Extension):
    def before_turn(self, context, prompt):
        pass


@pytest.mark.parametrize(
    ("entry", "chosen", "words"),
    [
        ("no_such_module:Bot", None, "cannot be loaded"),
        (dict, None, "is not a longhaul.extensions.Extension"),
        (Blocking, None, "before_turn must be an `async def`"),
        (Probe, ["other"], "other is not installed. Installed: bot"),
    ],
)
async def test_a_bad_extension_stops_the_worker_at_its_start(
    installation, install, entry, chosen, words
):
    install(bot=entry)
    with pytest.RaisesGroup(pytest.RaisesExc(BadSettings, match=words), flatten_subgroups=True):
        await installation.start("runtime", extensions=chosen)
