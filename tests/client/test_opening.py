"""What `open` and `fork` put in a bootstrap."""

import asyncio
import itertools
import json

import pytest

from longhaul import Client
from longhaul_contracts import bootstrap, frames
from tests.client.scripts import scripted
from tests.installation import eventually


@pytest.fixture
async def sent(product):
    """The messages that reach the tenant's `cmd` subjects."""
    messages = []

    async def note(message):
        messages.append(message)

    await product.nats.subscribe("longhaul.default.cmd.*", cb=note)
    await product.nats.flush()
    return messages


async def frame_of(sent, session):
    def found():
        return [each for each in sent if each.subject.endswith(f".{session.id}")]

    return json.loads((await eventually(found))[0].data)


async def offered(sent, session):
    body = (await frame_of(sent, session))["body"]
    return [each["name"] for each in body.get("tools", ())], body.get("serves")


async def test_what_is_decorated_is_offered_unless_a_list_says_otherwise(client, sent):
    plain = await client.open("plain", agent="scripted")
    assert set((await frame_of(sent, plain))["body"]) == {"sessionId", "agent", "initialCommand"}

    b, _ = (client.tool(lambda: None, name=name) for name in "ba")
    methods = "git.issue-token", "x-shop.find", "credentials.issue"
    token, find, _ = (client.serves(method)(lambda: None) for method in methods)
    everything = ["a", "b"], ["credentials.issue", "git.issue-token"]
    assert await offered(sent, await scripted(client)) == everything
    assert await offered(sent, await scripted(client, tools=[], serves=[])) == ([], None)

    d = bootstrap.Tool(name="d", description="", input_schema={"type": "object"})
    c = {"name": "c", "description": "", "inputSchema": {"type": "object"}}
    mixed = await scripted(client, tools=[d, b, c], serves=[token, find, "codex.auth.start"])
    kept = ["d", "b", "c"], ["git.issue-token", "codex.auth.start"]
    assert await offered(sent, mixed) == kept

    assert await offered(sent, await client.fork(mixed.id)) == kept
    assert await offered(sent, await client.fork(plain.id)) == ([], None)
    with pytest.raises(ValueError, match="Decorate it"):
        await scripted(client, tools=[token])


async def test_secrets_ride_beside_the_body_and_a_fork_has_its_own_and_no_push(client, sent):
    repository = {"root": "app", "url": "/srv/app.git"}
    parent = await scripted(
        client,
        repositories=[{**repository, "push": {"branch": "work"}}],
        credentials={"KEY": "hunter2"},
        git_token="hunter3",
    )
    frame = await frame_of(sent, parent)
    assert (frame["credentials"], frame["gitToken"]) == ({"KEY": "hunter2"}, {"token": "hunter3"})
    assert "hunter" not in json.dumps(frame["body"])

    token = frames.GitToken(token="hunter5", expires_at="2100-01-01T00:00:00Z")
    fork = await client.fork(
        parent.id, credentials={"KEY": "hunter4"}, git_token=token, headers={"X-Who": "me"}
    )
    frame = await frame_of(sent, fork)
    assert frame["credentials"] == {"KEY": "hunter4"}
    assert frame["gitToken"] == {"token": "hunter5", "expiresAt": "2100-01-01T00:00:00Z"}
    assert frame["body"]["repositories"] == [repository]
    assert sent[-1].headers["X-Who"] == "me"


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"credentials": {"KEY": "hunter2\0"}}, "credentials.KEY"),
        ({"credentials": "hunter2"}, "credentials"),
        ({"git_token": "hunter2\n"}, "token"),
        ({"headers": {"X-Who": "hunter2\r\nX-Other: 1"}}, "X-Who"),
    ],
)
async def test_a_bad_secret_is_named_and_not_quoted(nats_url, given, named):
    async with Client(nats_url) as client:
        with pytest.raises(ValueError, match=named) as raised:
            await client.open(**given)
    assert "hunter2" not in repr((raised.value, raised.value.__context__))


async def test_headers_are_made_anew_for_each_send(installation, nats_url, sent):
    numbers = itertools.count()
    async with Client(nats_url) as client:
        opening = asyncio.create_task(
            scripted(client, headers=lambda: {"X-Attempt": str(next(numbers))})
        )
        await eventually(lambda: sent)
        await installation.start("binder")
        await opening
    await eventually(lambda: len(sent) > 1)
    assert [each.headers["X-Attempt"] for each in sent[:2]] == ["0", "1"]
