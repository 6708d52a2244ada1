"""Open requests and spending, across a tenant's sessions."""

import asyncio
import itertools
from collections import Counter

import psycopg
import pytest

from longhaul import Refusal
from longhaul.journal.queries import overviews
from longhaul.log import database
from longhaul_contracts import events, limits, reports
from tests.core import story
from tests.log import writing
from tests.log.test_log import sql
from tests.log.writing import bound

write, reading = writing.write, writing.reading

DAY_MS = 86_400_000


def started(name, labels=None, **policy):
    return bound(name, labels, **policy), story.prompt("p"), story.attach("w")


def spent(tokens, usd, model):
    return events.UsageReported(
        turn_id="t1", model=model, input_tokens=tokens, output_tokens=1, usd=usd
    )


async def pages(product, name, query):
    found = [await product.request(f"longhaul.default.query.{name}", query)]
    while cursor := found[-1].get("cursor"):
        further = {**query, "cursor": cursor}
        found.append(await product.request(f"longhaul.default.query.{name}", further))
    return found


async def test_open_requests_are_listed_across_sessions_in_pages_that_fit(write, reading, product):
    three = (story.call("x", "a"), story.call("y", "b"), story.question("z"))
    await write(*started("a", {"team": "x"}, expireSeconds=600), *three, session="a")
    await write(story.answer("r1", "deny"), session="a")
    for name in ("late1", "late2", "late3", "late4"):
        await write(*started(name, expireSeconds=1), story.call("c"), session=name, at_ms=1000)
    await write(*started("idle"), session="idle")
    await write(*started("b"), story.call("c"), session="b")
    await write(*started("a", {"team": "x"}), story.call("c"), session="a", tenant="other")

    async def listed(**chosen):
        return [(each.session_id, each.request_id) async for each in reading.approvals(**chosen)]

    everything = [("a", "r2"), ("a", "r3"), ("b", "r1")]
    assert await listed() == everything
    assert await listed(labels={"team": "x"}) == everything[:2]
    assert await listed(session_id="b") == everything[2:]
    assert await listed(session_id="b", labels={"team": "x"}) == []
    with pytest.raises(Refusal, match="no such session"):
        await listed(session_id="nobody")
    singly = [
        each
        for page in await pages(product, "approvals", {"limit": 1})
        for each in page["approvals"]
    ]
    assert [(each["sessionId"], each["requestId"]) for each in singly] == everything
    first = singly[0]
    assert (first["turnId"], first["tool"]["input"]) == ("t1", {"command": "b"})
    assert first["askedAt"] < first["expiresAt"]

    huge = "x" * limits.EVENT_BODY_BYTES
    await write(*(story.call(f"h{n}", f"{huge}{n}") for n in range(12)), session="b")
    one, two = await pages(product, "approvals", {"sessionId": "b"})
    ids = [each["requestId"] for each in one["approvals"] + two["approvals"]]
    assert ids == [f"r{n}" for n in range(1, 14)]
    cut = reports.Approval.model_validate(two["approvals"][-1])
    assert (await (await reading.attach("b")).whole(cut)).tool.input == {"command": f"{huge}11"}


async def test_usage_is_summed_by_any_combination_within_the_tenant(write, reading, product):
    odd = 'é\0"'
    labels = {"a": {"team": "x", odd: odd}, "b": {"team": "x"}, "c": {"team": ""}, "d": {}}
    facts = []
    for number, (name, day, model) in enumerate(itertools.product(labels, (1, 2), ("m", None))):
        inputs = [*started(name, labels[name])] * (number % 4 == 0)
        inputs.append(spent(2**number, None if name == "d" else 0.25, model))
        await write(*inputs, session=name, at_ms=day * DAY_MS)
        keys = {f"label:{key}": value for key, value in labels[name].items()}
        facts.append(
            (keys | {"session": name, "day": f"1970-01-0{day + 1}", "model": model}, number)
        )
    await write(*started("a", {"team": "x"}), spent(7, 9, "m"), session="a", tenant="other")

    def key_of(row, by):
        own = {"session": row.get("sessionId"), "day": row.get("day"), "model": row.get("model")}
        own |= {f"label:{key}": value for key, value in row.get("labels", {}).items()}
        return tuple(own.get(each) for each in by)

    async def check(by):
        expected = Counter()
        for keys, number in facts:
            expected[tuple(keys.get(each) for each in by)] += 2**number
        found = await pages(product, "usage", {"by": by, "limit": 3})
        rows = [(key_of(row, by), row["usage"]["inputTokens"]) for p in found for row in p["rows"]]
        assert (len(rows), dict(rows)) == (len(expected), expected), by
        assert [each["total"]["inputTokens"] for each in found if "total" in each] == [2**16 - 1]

    names = ("session", "day", "model", "label:team", f"label:{odd}")
    await asyncio.gather(*(check(by) for n in (1, 2, 5) for by in itertools.combinations(names, n)))

    whole = await reading.usage()
    assert whole.rows == []
    unpriced = 2**16 - 2**12 + 4
    assert (whole.total.usd, whole.total.known_usd) == (None, 3)
    assert whole.total.unpriced_tokens == unpriced
    some = await reading.usage(by="session", labels={"team": "x"}, since="1970-01-03")
    assert [(row.session_id, row.usage.usd) for row in some.rows] == [("a", 0.5), ("b", 0.5)]
    assert (await reading.usage(session_id="b", until="1970-01-02")).total.input_tokens == 16 + 32
    assert (await reading.usage(by="day", since="2000-01-01")).total.usd == 0

    await write(*started("mute", allow=["*"]), story.call("c"), session="mute")
    mute = (await reading.usage(session_id="mute")).total
    assert (mute.steps, mute.usd) == (1, None)
    for bad in (
        {"by": ["team"]},
        {"since": "2026-02-30"},
        {"since": "2026-02-02", "until": "2026-02-01"},
        {"cursor": "xyz"},
    ):
        [page] = await pages(product, "usage", bad)
        assert page["error"]["code"] == "longhaul.invalid-frame"
    assert await pages(product, "usage", {"by": ["session"], "cursor": "ff" * 9}) == [{"rows": []}]


async def test_a_later_page_by_session_reads_only_its_own_rows(write, postgres_url):
    sql(
        postgres_url,
        """INSERT INTO longhaul.usage SELECT n, '2026-01-01', '', '', 'default', 1, 1, 0, 1, 1, 1
           FROM generate_series(1, 5000) n; ANALYZE longhaul.usage""",
    )
    rows_read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"

    class Counting:
        async def run(self, name, values):
            with psycopg.connect(postgres_url) as db:
                db.execute(database.statement(name), values)
                [(self.rows,)] = db.execute(rows_read)
            return []

    query = reports.UsageQuery(by=["session", "day"], cursor=f"{1000:016x}", limit=50)
    await overviews.usage(db := Counting(), "default", query, limits.MIB)
    assert 50 <= db.rows <= 200
