"""Submodules are cloned, and a link is pushed only if its commit can be fetched."""

import pytest

from longhaul import Client
from tests.git_server import git_server
from tests.runtime.repositories.work import WORK, outcomes, pushed, refusal, refused, working
from tests.runtime.sessions import shell

slow = pytest.mark.slow


@pytest.fixture
def lib(server):
    """The commit at which `app` has it."""
    server.create("lib", {"lib": "one"})
    server.add_submodules(
        "app", lib=("../lib.git", commit := server.git("lib", "rev-parse", "main"))
    )
    return commit


async def test_work_in_a_submodule_must_reach_its_own_remote_first(
    client, server, issued, app, lib
):
    session = await working(client, app)
    assert "submodule lib has changes" in await refused(session, "grep one lib/lib; touch lib/f")
    commit = "git -C lib add f; git -C lib commit -qm F"
    assert "which its remote does not have" in await refused(session, commit)
    sha = await pushed(session, "git -C lib push -q origin HEAD:refs/heads/fix")
    assert server.files("app", sha)["lib"] == server.git("lib", "rev-parse", "fix")


@slow
async def test_submodules_are_cloned_at_their_commits_to_any_depth(client, server, issued, lib):
    server.commit("lib", "main", {"lib": "two"})
    server.create("outer", {"f": ""})
    app = server.git("app", "rev-parse", "main")
    server.add_submodules("outer", app=("git@127.0.0.1:app.git", app))
    server.commit("outer", "main", {}, links={"undeclared": lib})
    session = await working(client, {"root": ".", "url": server.url("outer"), "push": WORK})
    assert await shell(session, "cat app/lib/lib; git status --short") == "one"
    assert "undeclared" in server.files("outer", await pushed(session, "touch a"))


@slow
async def test_a_merge_that_moves_a_link_is_not_undone(client, server, issued, app, lib):
    session = await working(client, app)
    await pushed(session, "touch a")
    newer = server.commit("lib", "main", {"lib": "two"})
    server.commit("app", "main", {}, links={"lib": newer})
    sha = await pushed(session, "git pull -q --no-rebase origin main; touch b")
    assert server.files("app", sha)["lib"] == newer
    assert await outcomes(session, "true") == []


@slow
async def test_an_added_submodule_needs_a_url_that_has_its_commit(client, server, issued, app):
    url = server.create("lib", {"lib": "one"})
    session = await working(client, app)
    sha = await pushed(session, f"git submodule -q add {url}")
    assert server.files("app", sha)["lib"] == server.git("lib", "rev-parse", "main")
    begun = "git init -q own; git -C own commit -q --allow-empty -m A; git submodule -q add ./own"
    assert "Nobody could clone the submodule own" in await refused(session, begun)


@slow
async def test_a_submodule_that_is_a_repository_of_the_session_is_pushed_first(
    client, server, issued, app, lib
):
    inner = {"root": "app/lib", "url": server.url("lib"), "push": WORK}
    session = await working(client, app, inner)
    commit = "cd lib; touch f; git add f; git commit -qm F; cd ..; git add lib"
    first, second = await outcomes(session, commit)
    assert server.files("app", second.sha)["lib"] == first.sha


@slow
async def test_another_host_gets_no_token_and_the_clone_fails_whole(client, server, app, tmp_path):
    async with git_server(tmp_path / "other") as other:
        url = other.create("lib", {"lib": ""})
        server.add_submodules("app", lib=(url, other.git("lib", "rev-parse", "main")))
        server.tokens = other.tokens = {"given-token"}
        session = await working(client, app, git_token="given-token")
        for _ in range(2):
            assert "submodule lib cannot be cloned" in (await refusal(session)).message
        assert other.offered == []
    session = await working(client, {**app, "submodules": False}, git_token="given-token")
    assert "which is not checked out" in await refused(session, "touch lib/f")


async def test_a_submodule_on_the_workers_disk_must_be_in_an_allowed_folder(
    installation, nats_url, server, lib
):
    server.create("bad", {"f": ""})
    server.add_submodules("bad", lib=(server.root / "hidden.git", lib))
    await installation.start(allowed_folders=[str(server.path(e)) for e in ("app", "lib", "bad")])
    async with Client(nats_url) as client:
        session = await working(client, {"root": "bad", "url": str(server.path("bad"))})
        assert "allowed_folders" in (await refusal(session)).message
        session = await working(client, {"root": "app", "url": str(server.path("app"))})
        assert await shell(session, "cat lib/lib; find .git -type f -links +1") == "one"


async def test_a_remote_elsewhere_cannot_name_a_submodule_on_the_workers_disk(
    installation, nats_url, server, lib
):
    url = server.create("bad", {"f": ""})
    server.add_submodules("bad", lib=(server.path("lib"), lib))
    server.tokens.add("given-token")
    await installation.start(allowed_folders=[str(server.root)])
    async with Client(nats_url) as client:
        session = await working(client, {"root": "bad", "url": url}, git_token="given-token")
        assert "is a path on this worker" in (await refusal(session)).message
