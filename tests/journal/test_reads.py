import nats.errors
import pytest

from tests.product import command, prompt

REPLAY = "longhaul.default.replay.s"


@pytest.fixture(autouse=True)
async def _bound(installation, product):
    await installation.start("binder", "journal")
    await product.bind()


async def test_replay_starts_anywhere_and_stops_at_a_limit(product):
    for name in "abc":
        await product.send(command(name))
    page = await product.request(REPLAY, {"after": 2, "limit": 2})
    assert ([each["seq"] for each in page["events"]], page["head"]) == ([3, 4], 5)
    assert await product.request(REPLAY, {"after": 99}) == {"events": [], "head": 5}


async def test_replay_is_cut_to_fit_one_message(product):
    for number in range(12):
        await product.send(command(f"c{number}", prompt("x" * 120_000)))
    page = await product.request(REPLAY, {"after": 0})
    assert 1 < len(page["events"]) < page["head"] == len(await product.log())


@pytest.mark.parametrize(
    ("subject", "body", "code"),
    [
        (REPLAY, {"after": -1}, "invalid-frame"),
        (REPLAY, b"{", "invalid-frame"),
        ("longhaul.default.replay.nobody", {"after": 0}, "unknown-session"),
        ("longhaul.default.query.weather", {}, "unknown-query"),
        ("longhaul.default.query.sessions", {"limit": 501}, "invalid-frame"),
    ],
)
async def test_a_failed_request_is_answered_with_an_error(product, subject, body, code):
    assert (await product.request(subject, body))["error"]["code"] == f"longhaul.{code}"


async def test_a_query_about_a_session_names_what_is_wrong_with_it(product):
    for name in ("transcript", "queue", "tasks"):
        answer = await product.request(f"longhaul.default.query.{name}", {"sessionId": "nobody"})
        assert answer["error"]["code"] == "longhaul.unknown-session"
    befores = ("", "soon", "7", "seq:0", "2026-01-01T00:00:00", "0001-01-01T00:00:00+01:00")
    for field, value in (("limit", 0), ("limit", 501), *(("before", each) for each in befores)):
        query = {"sessionId": "s", field: value}
        error = (await product.request("longhaul.default.query.transcript", query))["error"]
        assert (error["code"], error["message"].split(":")[0]) == ("longhaul.invalid-frame", field)


async def test_sessions_come_in_pages_newest_first(product):
    for name in "tu":
        await product.bind(name)
    await product.send(command("c"), "t")
    subject = "longhaul.default.query.sessions"
    first = await product.request(subject, {"limit": 2})
    second = await product.request(subject, {"limit": 2, "cursor": first["cursor"]})
    assert [each["sessionId"] for each in first["sessions"] + second["sessions"]] == ["u", "t", "s"]
    assert "cursor" not in second
    starting = await product.request(subject, {"state": "starting"})
    assert [each["sessionId"] for each in starting["sessions"]] == ["t"]


async def test_no_reply_goes_outside_the_callers_inbox(product):
    elsewhere = await product.nats.subscribe("_INBOX_other.x")
    await product.nats.publish(REPLAY, b'{"after":0}', reply="_INBOX_other.x")
    await product.log()
    with pytest.raises(nats.errors.TimeoutError):
        await elsewhere.next_msg(0.2)
