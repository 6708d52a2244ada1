"""A page of the transcript of a 100,000-event session, from the client's call to its result."""

import statistics
import time

import psycopg

from longhaul import Client
from longhaul.settings import Settings
from longhaul_contracts import events
from longhaul_contracts.model import timestamp
from longhaul_contracts.transcripts import cursor_at
from tests.bench.figures import Figure
from tests.core import story
from tests.log.writing import bound, said, writer

EVENTS = 100_000
TEXT = "x" * 1024
READS = 20
START_MS = 1_700_000_000_000


def talk(turn):
    """Nearly every event is a message or a part of one."""
    for number in range(330):
        yield said(TEXT, turn)
        yield story.call(f"c{number}", turn=turn)
        yield events.ToolCompleted(
            turn_id=turn, tool_call_id=f"c{number}", status="ok", output=TEXT
        )


def quiet(turn):
    """One event in a hundred is a message."""
    for _ in range(9):
        yield said(TEXT, turn)
        yield from [events.ProductEvent(name="product.bench", value=TEXT)] * 110


async def page_ms(session, count, **query):
    times = []
    for _ in range(READS):
        started = time.perf_counter()
        page = await session.transcript(**query)
        times.append(1000 * (time.perf_counter() - started))
        assert len(page.messages) == count
    return statistics.median(times)


async def fill(write, session, inputs):
    """Gives the time of the middle turn, and a cursor at the end of the fifth."""
    state = await write(bound(session, allow=["*"]), session=session, at_ms=START_MS)
    while state.head < EVENTS:
        turn = f"t{state.turns + 1}"
        whole = (story.prompt(turn), story.attach("w"), *inputs(turn), story.ended(turn))
        state = await write(*whole, session=session, at_ms=START_MS + 1000 * state.turns)
        if state.turns == 5:
            cursor = cursor_at(state.head)
    return timestamp(START_MS + 1000 * (state.turns // 2)), cursor


async def pages(stack, rounds):
    """Run it on a stack with no workers, as the sessions' events are written here."""
    address, figures = stack.address, []
    with psycopg.connect(address.postgres_url, autocommit=True) as db:
        # The statistics stay those of empty tables, as they are just after a burst of events.
        for table in ("events", "transcript"):
            db.execute(f"ALTER TABLE longhaul.{table} SET (autovacuum_enabled = off)")
            db.execute(f"ANALYZE longhaul.{table}")
    settings = Settings(nats_url=address.nats_url, postgres_url=address.postgres_url)
    async with Client(address.nats_url) as client, writer(settings) as write:
        for name, inputs in (("all messages", talk), ("1% messages", quiet)):
            middle, cursor = await fill(write, inputs.__name__, inputs)
            session = await client.attach(inputs.__name__)
            # The cursor just past the first 50 messages.
            early = await session.transcript(limit=500, before=cursor)
            seqs = [each.seq for each in early.messages]
            while early.cursor:
                early = await session.transcript(limit=500, before=early.cursor)
                seqs += [each.seq for each in early.messages]
            queries = {
                f"transcript page, {name}: newest": {},
                "  oldest": {"before": cursor_at(sorted(seqs)[49] + 1)},
                "  by time": {"before": middle},
                "  newest, 500 messages in place of 50": {"limit": 500},
            }
            for label, query in queries.items():
                count = query.get("limit", 50)
                samples = [await page_ms(session, count, **query) for _ in range(rounds)]
                figures.append(Figure(label, samples, "ms", at_most=20 if count == 50 else None))
    return figures
