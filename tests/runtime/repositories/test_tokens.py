"""Which token git gets, for our commands and the agent's own, and where none is left behind."""

import base64
import json
import time
from pathlib import Path

import pytest

from longhaul import Refusal
from longhaul_contracts import events, rpc
from longhaul_contracts.commands import User
from longhaul_contracts.model import timestamp
from tests.git_server import git_server
from tests.runtime.repositories.work import WORK, outcomes, refusal, working
from tests.runtime.sessions import first, play, shell

pytestmark = pytest.mark.confined


def expiring(token, seconds):
    return {"token": token, "expiresAt": timestamp(int((time.time() + seconds) * 1000))}


def passwords(server):
    offered, server.offered = server.offered, []
    return list(dict.fromkeys(password for _, password in offered))


async def test_claude_clones_and_pushes_with_an_issued_token_that_is_kept_nowhere(
    model, client, server, issued, tmp_path
):
    url, ada = server.url("app"), User(id="1", name="Ada", email="ada@example.com")
    session = await working(client, {"root": "app", "url": url, "push": WORK}, agent="claude")
    [pushed] = await outcomes(session, "echo claude >> README", user=ada)
    assert server.git("app", "rev-parse", "work") == pushed.sha
    assert server.git("app", "show", "work:README") == "start\nclaude"

    server.tokens.clear()
    own = "git commit --allow-empty -m Mine && { git push || git push; }"
    assert await outcomes(session, own, user=ada) == []
    assert server.git("app", "log", "-1", "--format=%s %ae", "work") == "Mine ada@example.com"
    assert list(issued.values()) == [url, url]

    traced = await shell(session, "GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch 2>&1 | grep Auth")
    assert "Authorization: Basic " in traced
    log = json.dumps([each.frame async for each in session.history()]).encode()
    files = [each for each in (tmp_path / "work").rglob("*") if each.is_file()]
    assert {".gitconfig", "config", "README"} <= {each.name for each in files}
    for token in issued:
        assert token.encode() not in log
        assert base64.b64encode(f"x-access-token:{token}".encode()) not in log
        assert [each for each in files if token.encode() in each.read_bytes()] == []


async def test_a_git_token_is_for_the_sessions_own_origins_and_a_reconnect_replaces_it(
    client, server, tmp_path
):
    server.tokens.add("first-token")
    repository = {"root": "app", "url": server.url("app")}
    session = await working(client, repository, session_id="s", git_token="first-token")
    async with git_server(tmp_path / "other") as other:
        output = await shell(session, f"git fetch {other.create('app', {})} 2>&1 || echo refused")
        assert (output.split()[-1], other.offered) == ("refused", [])
    assert passwords(server) == ["first-token"]

    server.tokens = {"second-token"}
    go = Path(await shell(session, "echo ~/go"))
    wait = f"until test -e {go}; do sleep 0.02; done"
    turn = await play(session, {"shell": f"{wait}; git fetch"})
    await first(turn, events.ToolStarted)
    await working(client, repository, session_id="s", git_token="second-token")
    go.touch()
    assert (await first(turn, events.ToolCompleted)).status == "ok"
    assert passwords(server) == ["second-token"]


async def test_a_git_token_is_used_to_its_end_and_no_longer(client, server):
    server.tokens.add("given-token")
    repository = {"root": "app", "url": server.url("app")}
    session = await working(client, repository, session_id="s")
    assert "Send a gitToken, or serve git.issue-token." in (await refusal(session)).message
    await working(client, repository, session_id="s", git_token=expiring("given-token", -1))
    assert "gitToken has expired" in (await refusal(session)).message
    assert passwords(server) == []
    await working(client, repository, session_id="s", git_token=expiring("given-token", 55))
    assert await shell(session, "cat README") == "start"


async def test_a_rejected_token_gives_way_to_a_fresh_one(client, server, issued):
    repository = {"root": "app", "url": server.url("app"), "push": WORK}
    session = await working(client, repository, git_token="revoked-token")
    await outcomes(session, "touch one; git fetch")
    assert passwords(server) == ["revoked-token", *issued]
    server.tokens.clear()
    [pushed] = await outcomes(session, "touch two")
    assert server.git("app", "rev-parse", "work") == pushed.sha
    assert (len(issued), passwords(server)) == (2, list(issued))


async def test_a_token_near_its_end_is_issued_again(client, server):
    lifetimes = [3600, 30]

    @client.serves("git.issue-token")
    async def issue(request: rpc.TokenRequest):
        server.tokens.add(token := f"lasts-for-{lifetimes[-1]}")
        return {**expiring(token, lifetimes.pop()), "username": "bot"}

    session = await working(client, {"root": "app", "url": server.url("app")})
    await outcomes(session, "git fetch && git fetch")
    assert set(server.offered) == {("bot", "lasts-for-30"), ("bot", "lasts-for-3600")}


async def test_a_product_that_issues_no_token_is_quoted(client, server):
    @client.serves("git.issue-token")
    async def issue(request: rpc.TokenRequest):
        raise Refusal("shop.no-access", "Ada has no access.")

    session = await working(client, {"root": "app", "url": server.url("app")})
    assert "did not issue a token: Ada has no access." in (await refusal(session)).message


@pytest.fixture
def listed(installation, server):
    allowed = [server.origin.partition("//")[2]]
    installation.settings["pools"] = {"default": {"network": {"allow": allowed}}}


async def test_a_session_with_no_repository_can_clone_and_garbage_gets_no_token(
    listed, client, server, issued
):
    session = await working(client)
    ask = "git credential-cache --socket ~/.git-tokens get"
    padded = "{ printf 'protocol=http\\nhost=localhost\\n'; yes | head -c 70000; }"
    assert "password" not in await shell(session, f"echo nonsense | {ask}; {padded} | {ask}; :")
    assert issued == {}
    assert await shell(session, f"git clone -q {server.url('app')} && cat app/README") == "start"
