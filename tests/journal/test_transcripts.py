"""The `transcript` query, on logs that no worker is there to serve."""

import json

from longhaul_contracts import commands, events, limits, work
from longhaul_contracts.model import Failure, timestamp
from longhaul_contracts.transcripts import Message, TranscriptPage
from tests.core import story
from tests.log import writing
from tests.log.writing import bound, said

write, reading = writing.write, writing.reading

ADA = commands.User(id="u", name="Ada")
NOON_MS = 1_800_000_000_000


def prompt(command_id, text, mode="queue", **more):
    body = commands.SendPrompt(mode=mode, prompt=text, **{"attachments": [], **more})
    return story.sent(body, command_id)


def result(call_id, output):
    return events.ToolCompleted(turn_id="t1", tool_call_id=call_id, status="ok", output=output)


async def every_page(session, **query):
    pages = [await session.transcript(**query)]
    while pages[-1].cursor:
        pages.append(await session.transcript(**{**query, "before": pages[-1].cursor}))
    return pages


def in_order(pages):
    return [message for page in reversed(pages) for message in page.messages]


async def test_a_transcript_holds_what_was_said_and_done_in_reading_order(write, reading, product):
    file = commands.Attachment(
        attachment_id="a",
        ordinal=0,
        filename="a.txt",
        media_type="a/b",
        byte_size=1,
        sha256="0" * 64,
    )
    answer = commands.RespondUserInput(request_id="r2", answers={"q1": ["b"]}, note="n", user=ADA)
    error = Failure(code="longhaul.model-error", message="no", retryable=True)
    await write(bound(), prompt("p1", "first", user=ADA, attachments=[file]), at_ms=NOON_MS)
    await write(
        story.attach("w"),
        events.ReasoningCompleted(turn_id="t1", message_id="m", text="hm"),
        *(story.call("c1"), story.answer("r1", "allow"), story.call("c1"), result("c1", "out\0")),
        *(story.question("c2"), story.sent(answer)),
        events.ContextCompacted(turn_id="t1", tokens_before=9, tokens_after=3),
        events.ArtifactPublished(
            filename="f", media_type="a/b", byte_size=1, ref=f"sha256:{0:064}"
        ),
        events.ProductEvent(name="product.note", value={"type": "agent.message.completed"}),
        *(said("done"), story.ended()),
        *(work.Woke(), said("by itself", "t2")),
        story.ended("t2", "failed").model_copy(update={"error": error}),
        *(prompt("p3", "third"), story.call("c3", "rm", "t3"), story.INTERRUPT, story.ended("t3")),
        at_ms=NOON_MS + 1000,
    )
    raw = await product.request("longhaul.default.query.transcript", {"sessionId": "s"})
    page = TranscriptPage.model_validate_json(json.dumps(raw), strict=True)
    assert page == await (await reading.attach("s")).transcript()
    assert " ".join(f"{each.turn_id}:{each.type}" for each in page.messages) == (
        "t1:prompt t1:reasoning t1:permission t1:tool t1:question t1:compaction None:artifact "
        "t1:message t2:message t2:turn-end t3:prompt t3:permission t3:turn-end"
    )
    first, _, allowed, call, question, compaction, *_, failed, _, denied, cut = page.messages
    assert (first.text, first.user, first.attachments) == ("first", ADA, [file])
    assert (first.sent_at, first.occurred_at) == (timestamp(NOON_MS), timestamp(NOON_MS + 1000))
    assert (allowed.tool.input, allowed.resolution.outcome) == ({"command": "ls"}, "allowed")
    assert (call.request_id, call.result.status, call.result.output) == ("r1", "ok", "out\0")
    given = question.resolution
    assert (given.outcome, given.answers, given.note, given.user) == (
        ("answered", {"q1": ["b"]}, "n", ADA)
    )
    assert (compaction.tokens_before, failed.error, cut.status) == (9, error, "interrupted")
    assert (denied.resolution.outcome, denied.resolution.answers) == ("denied", None)
    log = await product.log()
    assert log[call.seq - 1]["body"]["type"] == "agent.tool.started"
    assert log[given.seq - 1]["body"]["type"] == "agent.user-input.resolved"


async def test_a_prompt_stands_where_the_agent_was_given_it_or_nowhere(write, reading):
    # Ids that differ only in what JSON escapes, or at their far end.
    ids = ['\\"', '"', "\\", "%q", "\0" * 511 + "a", "\0" * 511 + "é"]
    await write(
        *(bound(), prompt(ids[0], "first"), story.attach("w"), prompt(ids[1], "queued")),
        *(prompt(ids[2], "cancelled"), story.cancel(ids[2]), prompt(ids[4], "steer", "steer")),
        *(prompt(ids[5], "late steer", "steer"), said("a"), story.steered(ids[4]), said("b")),
        *(story.ended(), story.ended("t2"), prompt(ids[3], "waits")),
    )
    messages = (await (await reading.attach("s")).transcript()).messages
    assert [f"{each.turn_id} {each.text}" for each in messages] == (
        ["t1 first", "t1 a", "t1 steer", "t1 b", "t2 late steer", "t3 queued"]
    )


async def test_a_call_has_its_own_result_on_whichever_page_it_is(write, reading):
    await write(
        *(bound(allow=["*"]), prompt("p", "go"), story.attach("w")),
        *(story.call("slow"), story.call("again"), result("again", "1")),
        *(said("between"), story.call("again"), result("again", "2"), result("slow", "3")),
        story.call("again"),
    )
    pages = await every_page(await reading.attach("s"), limit=1)
    calls = [each for each in in_order(pages) if each.type == "tool"]
    assert [each.result and each.result.output for each in calls] == ["3", "1", "2", None]
    assert len(pages) == 6


async def test_pages_skip_and_repeat_nothing_that_shares_a_time(write, reading):
    await write(bound(), at_ms=NOON_MS - 5)
    session = await reading.attach("s")
    assert await session.transcript() == TranscriptPage(messages=[])
    await write(prompt("p", "0"), story.attach("w"), at_ms=NOON_MS)
    await write(*(said(str(n)) for n in range(1, 70)), at_ms=NOON_MS)
    await write(*(said(str(n)) for n in range(70, 120)), at_ms=NOON_MS + 1)

    async def numbers(**query):
        return [int(each.text) for each in in_order(await every_page(session, **query))]

    assert [len(page.messages) for page in await every_page(session)] == [50, 50, 20]
    assert [len(page.messages) for page in await every_page(session, limit=60)] == [60, 60]
    assert await numbers(limit=7) == list(range(120))
    for before, count in {
        "0001-01-01T00:00:00Z": 0,
        "2027-01-15T08:00:00Z": 0,
        "2027-01-15T08:00:00.0001Z": 70,
        "2027-01-15T09:00:00.001+01:00": 70,
        "2027-01-15T08:00:00.002Z": 120,
        "seq:9999999999999999": 120,
    }.items():
        assert await numbers(before=before, limit=30) == list(range(count)), before
    newest = await session.transcript(limit=10)
    await write(said("120"))
    assert (await session.transcript(limit=1, before=newest.cursor)).messages[0].text == "109"


async def test_a_page_is_cut_to_fit_one_message_and_a_cut_event_names_its_whole(write, reading):
    long = "é" * 50_000
    await write(bound(allow=["*"]), prompt("p", "go"), story.attach("w"))
    for number in range(7):
        await write(story.call(f"c{number}", long), result(f"c{number}", f"{number}{long}"))
    session = await reading.attach("s")
    pages = await every_page(session)
    assert [len(page.messages) for page in pages] == [5, 3]
    assert len(pages[0].encode()) < limits.MIB
    call = in_order(pages)[-1]
    assert len(call.result.output) < len(long)
    logged = {event.seq: event.overflow async for event in session.history(call.seq - 1)}
    assert logged == {call.seq: call.overflow, call.result.seq: call.result.overflow}
    assert call.overflow.ref != call.result.overflow.ref


def test_a_message_from_a_later_release_does_not_spoil_its_page():
    later = {"type": "song", "seq": 1, "occurredAt": timestamp(0), "tune": []}
    page = TranscriptPage.model_validate_json(json.dumps({"messages": [later]}), extra="ignore")
    assert page.messages == [Message(type="song", seq=1, occurred_at=timestamp(0))]
