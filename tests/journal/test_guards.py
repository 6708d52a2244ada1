"""The guards that need more than one session's log, a timer or the operator's settings."""

import pytest

from longhaul import Client, Refusal
from longhaul_contracts import commands, events
from tests.installation import eventually
from tests.log.test_log import damage
from tests.runtime.sessions import ALLOW, first, logged, play


@pytest.fixture
async def client(nats_url):
    async with Client(nats_url) as client:
        yield client


def spending(folder, steps, tokens=100):
    """Each step spends, and then leaves a mark."""
    pairs = (
        (
            {"usage": {"tokens": tokens, "usd": tokens / 1000}},
            {"shell": f"mktemp -p {folder} # {n}"},
        )
        for n in range(steps)
    )
    return [each for pair in pairs for each in pair]


def marks(folder):
    return len(list(folder.glob("tmp.*")))


async def outcome(session, *steps):
    return (await (await play(session, *steps)).result()).status


async def test_a_group_shares_one_budget_through_a_restart(
    installation, client, tmp_path, postgres_url
):
    def member(group):
        return client.open(
            agent="scripted", policy=ALLOW, budget={"group": {"id": group, "tokens": 500}}
        )

    services = await installation.start()
    assert await outcome(await member("a"), *spending(tmp_path, 3)) == "completed"
    await services.stop()
    await installation.start()
    second = await member("a")
    assert (await outcome(second, *spending(tmp_path, 9)), marks(tmp_path)) == ("blocked", 4)
    guarded = await logged(second, events.GuardWarned | events.GuardBlocked)
    assert [(each.scope, each.detail.partition(": ")[2]) for each in guarded] == [
        ("group", "400 of 500 tokens."),
        ("group", "500 of 500 tokens."),
    ]

    late = await member("a")
    result = await (await play(late, *spending(tmp_path, 1))).result()
    assert (result.status, result.usage.input_tokens) == ("blocked", 0)
    assert await outcome(await member("b"), *spending(tmp_path, 1)) == "completed"
    higher = commands.Budget(group={"id": "a", "tokens": 1000})
    await late.send(commands.ResetGuards(budget=higher))
    assert await outcome(late, *spending(tmp_path, 1)) == "completed"
    assert await damage(postgres_url) == []


@pytest.mark.parametrize(("scope", "limit"), [("day", {"usd": 0.35}), ("month", {"steps": 3})])
async def test_a_tenant_has_its_own_budget(installation, client, nats_url, tmp_path, scope, limit):
    await installation.start(
        tenants=["default", "rich"], tenant_budgets={"default": {scope: limit}}
    )
    async with Client(nats_url, tenant="rich") as rich:
        session = await rich.open(agent="scripted", policy=ALLOW)
        assert await outcome(session, *spending(tmp_path, 4)) == "completed"
    for expected in ("completed", "blocked"):
        session = await client.open(agent="scripted", policy=ALLOW)
        assert await outcome(session, *spending(tmp_path, 2)) == expected
    assert marks(tmp_path) == 4 + 3
    block = (await session.summary()).blocked
    with pytest.raises(Refusal, match=f"for the {scope} is spent.*renewed at {block.until}"):
        await session.prompt("more")


async def test_seconds_run_out_in_the_middle_of_a_call(installation, client):
    await installation.start(budget={"turn": {"seconds": 0.5}})
    session = await client.open(agent="scripted", policy=ALLOW)
    assert await outcome(session, {"shell": "sleep 600"}) == "blocked"
    [block] = await logged(session, events.GuardBlocked)
    assert (block.scope, block.measure) == ("turn", "seconds")


async def test_a_change_of_the_operators_policy_reaches_a_session_that_is_attached(
    installation, client, tmp_path
):
    journal = await installation.start("journal")
    await installation.start("binder", "payloads", "runtime")
    session = await client.open(agent="scripted", policy=ALLOW)
    await outcome(session, *spending(tmp_path, 1))
    for settings, count in (({"policy": {"deny": ["shell"]}}, 1), ({}, 2)):
        await journal.stop()
        journal = await installation.start("journal", **settings)
        await outcome(session, *spending(tmp_path, 1))
        assert marks(tmp_path) == count
    deciders = [each.decided_by for each in await logged(session, events.ToolStarted)]
    assert deciders == ["policy", "operator", "policy"]
    assert len(await logged(session, events.GuardsConfigured)) == 2


async def test_a_permission_expires_while_its_session_sleeps(installation, client, tmp_path):
    services = await installation.start()
    session = await client.open(agent="scripted", policy={"expireSeconds": 1.5})
    await first(await play(session, *spending(tmp_path, 1), {"say": "on"}), events.InputRequested)
    await services.stop()
    await installation.start("journal", "payloads")
    [resolved] = await eventually(lambda: logged(session, events.InputResolved))
    await installation.start("runtime")
    assert (await first(session.follow(), events.TurnCompleted)).text == "on"
    [call] = await logged(session, events.ToolStarted)
    assert (resolved.outcome, call.decided_by, marks(tmp_path)) == ("expired", "expiry", 0)


async def test_dollars_are_refused_on_a_model_with_no_known_price(installation, client):
    await installation.start("binder", prices={"ours": {"input": 1, "output": 2}})
    dollars = {"session": {"usd": 1}}
    with pytest.raises(Refusal, match=r"body\.budget\.session\.usd: the price of rare is unknown"):
        await client.open(agent={"provider": "codex", "model": "rare"}, budget=dollars)
    await client.open(agent={"provider": "codex", "model": "ours"}, budget=dollars)
    await client.open(agent={"provider": "codex", "model": "rare"}, budget={"turn": {"tokens": 9}})
