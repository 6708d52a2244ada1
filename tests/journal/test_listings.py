"""Sessions by label, and a session's queue and tasks."""

from longhaul_contracts import commands, events, limits
from tests.core import story
from tests.log import writing
from tests.log.writing import bound

write, reading = writing.write, writing.reading


async def test_sessions_must_have_every_label_whatever_its_text(write, reading):
    values = [
        "",
        "\0",
        "\\u0000",
        '"',
        '\\"',
        "\\",
        "%q",
        "%b",
        "é",
        "\\303\\251",
        "\\é",
        "x" * 9000,
    ]
    for number, value in enumerate(values):
        name = f"s{number}"
        await write(bound(name, {"team": "a", f"k{value[:9]}": value}), session=name)
    await write(bound("none"), session="none")
    await write(bound("theirs", {"team": "a"}), session="theirs", tenant="other")

    async def found(labels):
        return [each.session_id async for each in reading.sessions(labels=labels)]

    for number, value in enumerate(values):
        assert await found({f"k{value[:9]}": value, "team": "a"}) == [f"s{number}"], value
    assert await found({"team": "a"}) == [f"s{n}" for n in reversed(range(len(values)))]
    for labels in ({"team": "b"}, {"team": "a", "other": ""}, {"tea": "ma"}, {"a": "team"}):
        assert await found(labels) == []


async def test_labels_go_with_a_state_and_with_pages(write, product):
    for name in "abcde":
        prompts = [story.prompt("p")] * (name != "d")
        await write(bound(name, {"team": "y" if name == "b" else "x"}), *prompts, session=name)
    subject = "longhaul.default.query.sessions"
    query = {"labels": {"team": "x"}, "state": "starting", "limit": 2}
    first = await product.request(subject, query)
    second = await product.request(subject, {**query, "cursor": first["cursor"]})
    assert [each["sessionId"] for each in first["sessions"] + second["sessions"]] == ["e", "c", "a"]
    assert "cursor" not in second
    assert len((await product.request(subject, {"labels": {}}))["sessions"]) == 5


async def test_the_queue_is_in_the_order_in_which_it_will_run(write, reading):
    await write(*story.running(), story.prompt("queued"), story.prompt("served", "steer"))
    session = await reading.attach("s")

    async def queue():
        return [each.command_id for each in (await session.queue()).prompts]

    await write(story.prompt("steer", "steer"), story.steered("served"))
    assert await queue() == ["steer", "queued"]
    await write(story.prompt("urgent", "interrupt"))
    assert await queue() == ["urgent", "steer", "queued"]
    await write(story.ended())
    assert await queue() == ["steer", "queued"]
    await write(story.prompt("last", "steer"), story.STOP)
    assert await queue() == []


async def test_a_long_queue_is_previewed_and_cut_to_fit_one_message(write, reading):
    user = commands.User(id="u", name="Ada")
    body = commands.SendPrompt(mode="queue", prompt="\0" * 600, attachments=[], user=user)
    await write(bound(), *(story.sent(body, f"p{n}") for n in range(400)))
    page = await (await reading.attach("s")).queue()
    assert 300 < len(page.prompts) < page.total == 400
    assert len(page.encode()) < limits.MIB
    assert [each.command_id for each in page.prompts] == [f"p{n}" for n in range(len(page.prompts))]
    first = page.prompts[0]
    assert (first.seq, first.preview, first.user) == (2, "\0" * 499 + "…", user)


async def test_tasks_are_listed_oldest_first_until_they_end(write, reading):
    await write(
        *story.running(),
        *(events.TaskStarted(task_id=name, description=name * 2) for name in "zy"),
        events.TaskStarted(task_id="x"),
        events.TaskEnded(task_id="y", status="completed"),
        story.sent(commands.StopTask(task_id="x")),
    )
    session = await reading.attach("s")
    assert [(each.task_id, each.description, each.stopping) for each in await session.tasks()] == (
        [("z", "zz", False), ("x", None, True)]
    )
