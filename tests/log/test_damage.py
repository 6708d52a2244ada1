"""A session whose log is damaged is set aside and reported, and the others are served."""

import asyncio
import json

import psycopg
import pytest

from longhaul import Client, Refusal
from longhaul.bus.connection import connect
from longhaul.log import database
from longhaul.log.admin import status
from longhaul.log.admin.rebuild import rebuild
from longhaul.settings import Settings
from longhaul_contracts import events
from tests.installation import eventually
from tests.log.test_log import damage, sql
from tests.product import command
from tests.runtime.sessions import ALLOW, first, logged, play

BAD = "(SELECT id FROM longhaul.sessions WHERE token = 'bad')"
FORGET = "UPDATE longhaul.sessions SET snapshot = NULL WHERE token = 'bad'"
DAMAGED = "longhaul.session-damaged"


def replace_event(url, seq, frame):
    """As the runbook does. Gives the frame that was there; None leaves the event missing."""
    with psycopg.connect(url) as db:
        where = f"WHERE session = {BAD} AND seq = {seq}"
        old = db.execute(f"DELETE FROM longhaul.events {where} RETURNING frame").fetchone()
        db.execute(f"DELETE FROM longhaul.transcript {where}")
        if frame:
            db.execute(f"INSERT INTO longhaul.events VALUES ({BAD}, {seq}, NULL, %s)", [frame])
    return old and old[0]


async def set_aside(installation):
    settings = Settings(**installation.settings)
    async with database.connect(settings.postgres_url) as db:
        return {each.session: each.reason for each in (await status.read(db, settings)).set_aside}


async def bring_back(installation):
    settings = Settings(**installation.settings)
    async with database.connect(settings.postgres_url) as db, connect(settings, "test") as bus:
        return await rebuild(db, bus, only_set_aside=True)


@pytest.fixture
async def client(installation, nats_url):
    """With no worker, until the test starts one."""
    await installation.start("binder", "journal", "payloads", "rpc", lease_seconds=3)
    async with Client(nats_url) as client:
        yield client


async def queued(client, name):
    session = await client.open(name, agent="scripted", policy=ALLOW, labels={"a": "b"})
    return session, await session.prompt(name)


async def test_each_kind_of_unreadable_event_is_refused_by_name_and_the_writer_goes_on(
    installation, client, postgres_url, caplog
):
    bad, _ = await queued(client, "bad")
    good, _ = await queued(client, "good")
    sound = replace_event(postgres_url, 2, None)
    harms = [None, b"{", b"\xff", b"[]", b'{"body":1}', sound.replace(b'"seq":2', b'"seq":9')]
    harms.append(sound.replace(b'"occurredAt":"2', b'"occurredAt":"x'))
    for frame in harms:
        replace_event(postgres_url, 2, frame)
        sql(postgres_url, FORGET)
        reason = "event 2 cannot be read" if frame else "event 2 is missing"
        refusal, _ = await asyncio.gather(
            bad.prompt("x", command_id="x"), good.prompt("x"), return_exceptions=True
        )
        assert (refusal.code, reason in refusal.detail) == (DAMAGED, True)
        assert await set_aside(installation) == {"bad": reason}
        assert await damage(postgres_url) == [f"it is set aside, since {reason}", reason]
        assert [key.token for key in (await bring_back(installation)).damaged] == ["bad"]
        replace_event(postgres_url, 2, sound)
        assert (await bring_back(installation)).sessions == 1
    assert caplog.text.count("The session default/bad is set aside") == len(harms)
    assert (await good.summary()).queued_prompts == 1 + len(harms)
    assert await damage(postgres_url) == []


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (f"DELETE FROM longhaul.events WHERE session = {BAD} AND seq = 2; {FORGET}", "is missing"),
        (f"INSERT INTO longhaul.events VALUES ({BAD}, 4, NULL, 'in the way')", "UniqueViolation"),
    ],
)
async def test_a_damaged_session_at_the_head_of_the_queue_keeps_no_other_from_a_worker(
    installation, client, postgres_url, harm, reason
):
    _, stuck = await queued(client, "bad")
    _, turn = await queued(client, "good")
    sql(postgres_url, harm)
    await installation.start("runtime", slots=1)
    assert (await turn.result()).text == "good"
    assert reason in (await eventually(lambda: set_aside(installation)))["bad"]
    with pytest.raises(Refusal, match=DAMAGED):
        await stuck.result()


async def test_a_running_session_is_stopped_when_it_is_set_aside_and_resumes_once_repaired(
    installation, client, postgres_url, tmp_path
):
    await installation.start("runtime", slots=1)
    bad = await client.open("bad", agent="scripted", policy=ALLOW)
    turn = await play(
        bad,
        {"shell": "echo kept > f"},
        {"shell": f"touch {tmp_path}/on; sleep 600"},
        {"shell": "cat f"},
    )
    await eventually((tmp_path / "on").exists)
    sound, seen = replace_event(postgres_url, 5, b"{"), []
    with pytest.raises(Refusal, match="event 5 cannot be read"):  # noqa: PT012
        async for event in bad.history():
            seen.append(event.seq)
    assert seen == [1, 2, 3, 4]
    assert (await anext(bad.history(after=5))).seq == 6
    _, other = await queued(client, "good")
    assert (await other.result()).text == "good"

    replace_event(postgres_url, 5, sound)
    await bring_back(installation)
    assert (await turn.result()).status == "completed"
    ends = await logged(bad, events.ToolCompleted)
    assert [each.status for each in ends] == ["ok", "unknown", "ok"]
    assert ends[-1].output == "kept\n"


@pytest.mark.slow
async def test_a_session_can_be_forked_from_before_its_damage_and_then_deleted(
    installation, client, postgres_url
):
    await installation.start("runtime")
    bad = await client.open("bad", agent="scripted", policy=ALLOW)
    await (await play(bad, {"shell": "echo kept > f"})).result()
    seq = (await bad.summary()).head
    await (await bad.prompt("later")).result()
    replace_event(postgres_url, seq + 1, b"{")
    with pytest.raises(Refusal, match=DAMAGED):
        await logged(bad, events.TurnCompleted)
    fork = await client.fork("bad", at=seq)
    await (await client.attach("bad")).delete()

    async def is_erased():
        return (await bad.deletion()).erased

    await eventually(is_erased)
    assert (
        await first(await play(fork, {"shell": "cat f"}), events.ToolCompleted)
    ).output == "kept\n"
    assert await set_aside(installation) == {}


@pytest.mark.parametrize(
    "listing", ["sessions", pytest.param("labelled", marks=pytest.mark.slow), "approvals", "usage"]
)
async def test_a_listing_passes_over_a_damaged_session(installation, client, postgres_url, listing):
    await installation.start("runtime")
    for name in "good", "bad", "fine":
        session = await client.open(name, agent="scripted", labels={"a": "b"})
        turn = await play(session, {"usage": {"tokens": 5}}, {"shell": "true"})
        await first(turn, events.InputRequested)
    replace_event(postgres_url, 1, b"{")
    sql(postgres_url, f"{FORGET}; UPDATE longhaul.sessions SET version = version + 1")
    if listing == "usage":
        rows = (await client.usage(by="session")).rows
        assert [each.session_id for each in rows] == ["good", None, "fine"]
    else:
        found = (
            client.approvals()
            if listing == "approvals"
            else client.sessions(labels={"a": "b"} if listing == "labelled" else None)
        )
        assert {each.session_id async for each in found} == {"good", "fine"}
    assert await set_aside(installation) == {"bad": "event 1 cannot be read"}


@pytest.mark.parametrize(
    "due",
    [
        "UPDATE longhaul.sessions SET lease = 'gone' WHERE token = 'bad'",
        "UPDATE longhaul.sessions SET expires_at_ms = 1 WHERE token = 'bad'",
        "INSERT INTO longhaul.rpcs (session, request_id, method, deadline_at_ms, seal_to, request) "
        f"VALUES ({BAD}, 'r', 'product.x', 1, 'key', '{{}}')",
    ],
    ids=["lease", "request", "reverse call"],
)
async def test_expiry_sets_aside_a_session_that_it_cannot_read(
    installation, client, postgres_url, due
):
    await queued(client, "bad")
    replace_event(postgres_url, 2, b"{")
    sql(postgres_url, f"{FORGET}; {due}")
    assert await eventually(lambda: set_aside(installation)) == {"bad": "event 2 cannot be read"}
    await queued(client, "good")


async def test_the_sweep_publishes_up_to_the_damage_and_all_of_the_other_sessions(
    installation, product, postgres_url
):
    services = await installation.start("binder", "journal")
    for name in "bad", "good":
        await product.bind(name)
        await product.send(command("a"), name)
    log = await product.log("good")
    await services.stop()
    jetstream = product.nats.jetstream()
    await jetstream.delete_stream("LONGHAUL_default_EVENT")
    replace_event(postgres_url, 2, b"{")
    sql(postgres_url, "UPDATE longhaul.sessions SET published = 0, updated_at = '2020-01-01'")
    await installation.start("journal")
    assert [json.loads(each.data) for each in await product.stream(len(log), "good")] == log
    assert await eventually(lambda: set_aside(installation)) == {"bad": "event 2 cannot be read"}
    assert (await jetstream.stream_info("LONGHAUL_default_EVENT")).state.messages == len(log) + 1


async def test_the_release_before_cannot_queue_a_session_that_is_set_aside(client, postgres_url):
    bad, _ = await queued(client, "bad")
    replace_event(postgres_url, 2, None)
    with pytest.raises(Refusal, match=DAMAGED):
        await logged(bad, events.TurnCompleted)
    with pytest.raises(psycopg.errors.CheckViolation):
        sql(postgres_url, "UPDATE longhaul.sessions SET wants_worker_since = now()")


async def test_a_session_whose_worker_can_neither_report_nor_leave_is_set_aside(
    installation, client, postgres_url, tmp_path
):
    await installation.start("runtime")
    bad = await client.open("bad", agent="scripted", policy=ALLOW)
    wait = f"touch {tmp_path}/on; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    await play(bad, {"shell": wait})
    await eventually((tmp_path / "on").exists)
    seq = (await bad.summary()).head + 1
    sql(postgres_url, f"INSERT INTO longhaul.events VALUES ({BAD}, {seq}, NULL, 'in the way')")
    (tmp_path / "go").touch()
    reasons = await eventually(lambda: set_aside(installation))
    assert reasons == {"bad": "serving its worker failed with UniqueViolation"}


async def test_an_early_command_that_cannot_be_read_stops_no_other_from_being_given_up(
    installation, product, postgres_url
):
    await installation.start("binder", "journal", command_gap_seconds=600)
    for name in "bad", "good":
        await product.bind(name)
        await product.publish(command("early", seq=5), name)
    early = "SELECT 1 FROM longhaul.commands WHERE waiting IS NOT NULL OFFSET 1"
    await eventually(lambda: sql(postgres_url, early))
    sql(
        postgres_url,
        f"UPDATE longhaul.commands SET waiting = '{{' WHERE session = {BAD} AND ack IS NULL;"
        "UPDATE longhaul.commands SET arrived_at = '2020-01-01'",
    )
    assert (await product.answer("good"))["errorCode"] == "longhaul.command-gap"
    assert "early command" in (await eventually(lambda: set_aside(installation)))["bad"]
    assert (await product.send(command("next"), "good"))["status"] == "received"
