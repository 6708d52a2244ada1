"""What a session finds in its repositories' roots, and what happens when they cannot be cloned."""

import asyncio

import pytest

from longhaul import Client, Refusal
from longhaul.runtime.repositories.git import GitError
from longhaul.runtime.repositories.remotes import checked_name
from longhaul_contracts import limits, rpc
from tests.runtime.repositories.work import WORK, outcomes, refusal, working
from tests.runtime.sessions import shell


@pytest.mark.slow
async def test_a_ref_is_a_branch_a_tag_a_commit_or_by_default_the_remotes_head(
    client, server, issued
):
    old = server.commit("app", "next", {"README": "old\n"})
    server.git("app", "tag", "v1", server.commit("app", "next", {"README": "tagged\n"}))
    server.commit("app", "next", {"README": "next\n"})
    server.git("app", "update-ref", "refs/pull/1/head", server.commit("app", "x", {"README": "1"}))
    server.git("app", "update-ref", "-d", "refs/heads/x")
    refs = {"a": None, "b": "next", "c": "v1", "d": old, "e": "refs/pull/1/head"}
    session = await working(
        client, *({"root": root, "url": server.url("app"), "ref": refs[root]} for root in refs)
    )
    show = 'for r in a b c d e; do cd ../$r; echo "$(cat README)@$(git branch --show-current)"'
    shown = await shell(session, f"{show}; git status --short; done")
    assert shown.split() == ["start@main", "next@next", "tagged@", "old@", "1@"]


async def test_the_product_says_where_a_repository_is(client, server, issued):
    server.commit("app", "next", {"README": "next\n"})
    asked, answers = [], [{"url": server.url("app"), "ref": "next"}]

    @client.serves("git.resolve-repository")
    async def resolve(request: rpc.RepositoryRequest):
        asked.append((request.root, request.ref))
        return answers.pop()

    session = await working(client, {"root": "app", "ref": "wanted", "push": WORK})
    assert await shell(session, "cat README; touch f") == "next"
    assert server.git("app", "ls-tree", "--name-only", "work").split() == ["README", "f"]
    assert asked == [("app", "wanted")]


@pytest.mark.slow
async def test_an_unsafe_answer_is_refused_and_the_next_prompt_asks_again(
    client, server, issued, tmp_path
):
    url, touch = server.url("app"), f"touch {tmp_path}/ran"
    bad = {
        "The URL must be": [
            {"url": f"--upload-pack={touch}"},
            {"url": f"ext::{touch}"},
            {"url": "ssh://-oProxyCommand=false/app"},
            {"url": url.replace("//", "//ada:hunter2@")},
            {"url": f"{url}\nhost=x"},
            {"url": "../app"},
            {"url": "helper://app"},
        ],
        "allowed_folders": [
            {"url": str(server.path("app"))},
            {"url": server.path("app").as_uri()},
        ],
        "cannot be the name": [{"url": url, "ref": f"--upload-pack={touch}"}],
    }

    @client.serves("git.resolve-repository")
    async def resolve(request: rpc.RepositoryRequest):
        if answer is None:
            raise Refusal("longhaul.fenced", "Not today.")
        return answer

    answer = None
    session = await working(client, {"root": "app"})
    assert "Not today." in (await refusal(session)).message
    for why, answers in bad.items():
        for answer in answers:
            error = await refusal(session)
            assert (why in error.message, error.retryable) == (True, False), answer
            assert "hunter2" not in error.message
    assert (server.offered, (tmp_path / "ran").exists()) == ([], False)
    answer = {"url": url}
    assert await shell(session, "cat README") == "start"


@pytest.mark.parametrize("name", ["-f", "a:b", "a b", "a..b", "@{-1}", "a/.b", "a.lock", "*", "@"])
def test_a_name_that_git_would_read_as_more_than_a_name_is_refused(name):
    with pytest.raises(GitError):
        checked_name(name)


async def test_a_failed_clone_gives_gits_words_and_the_next_prompt_tries_again(
    client, server, issued
):
    session = await working(client, {"root": ".", "url": server.url("later"), "ref": "next"})
    error = await refusal(session)
    assert (f"'{server.url('later')}/' not found" in error.message, error.retryable) == (True, True)
    server.create("later", {"README": "main\n"})
    assert "couldn't find remote ref next" in (await refusal(session)).message
    server.commit("later", "next", {"README": "next\n"})
    assert (await shell(session, "cat README; ls -A")).split() == ["next", ".git", "README"]


async def test_a_clone_that_hangs_is_stopped_by_an_interrupt_or_by_its_limit(
    client, server, issued, monkeypatch
):
    reached, go = asyncio.Event(), asyncio.Event()

    async def hang(_):
        reached.set()
        await go.wait()

    server.before = hang
    session = await working(client, {"root": "app", "url": server.url("app")})
    turn = await session.prompt("hello")
    await reached.wait()
    await session.interrupt()
    assert (await turn.result()).status == "interrupted"
    with monkeypatch.context() as patch:
        patch.setattr(limits, "GIT_SECONDS", 0.3)
        assert "took more than 0.3 s" in (await refusal(session)).message
    go.set()
    assert (await shell(session, "ls -A")).split() == [".git", "README"]


@pytest.mark.slow
async def test_roots_may_nest_and_each_is_committed_on_its_own(client, server, issued):
    server.commit("app", "main", {".gitignore": "/ignored\n"})
    for name in "lib", "ignored":
        server.create(name, {name: "start\n"})
    session = await working(
        client,
        {"root": "vendor/l*b", "url": server.url("lib"), "push": WORK},
        {"root": "ignored", "url": server.url("ignored")},
        {"root": ".", "url": server.url("app"), "push": WORK, "setup": "cp vendor/*/lib copy"},
    )
    pushes = await outcomes(session, "touch inner; mkdir ../lib; touch ../lib/outer")
    assert [(each.root, each.type) for each in pushes] == [
        ("vendor/l*b", "supervisor.repository.pushed"),
        (".", "supervisor.repository.pushed"),
    ]
    assert server.git("lib", "diff", "--name-only", "main", "work") == "inner"
    assert server.git("app", "diff", "--name-only", "main", "work") == "copy\nvendor/lib/outer"


async def test_a_root_that_the_outer_repository_fills_is_refused(client, server, issued):
    server.create("outer", {"src/f": ""})
    session = await working(
        client, {"root": ".", "url": server.url("outer")}, {"root": "src", "url": server.url("app")}
    )
    assert "src cannot be cloned. The repository around it" in (await refusal(session)).message


@pytest.mark.slow
async def test_an_empty_remote_gets_its_first_commit(client, server, issued):
    url = server.create("new", {})
    session = await working(
        client, {"root": "new", "url": url, "push": WORK}, {"root": "b", "url": url, "ref": "trunk"}
    )
    assert await outcomes(session, "git -C ../b branch --show-current | grep -x trunk") == []
    [pushed] = await outcomes(session, "touch f")
    assert server.git("new", "rev-list", "work") == pushed.sha


async def test_restored_forked_and_a_users_own_files_are_left_alone(
    installation, nats_url, server, tmp_path
):
    await installation.start("binder", "journal", "payloads", "rpc")
    (mine := tmp_path / "mine").mkdir()
    allowed = {"allowed_folders": [str(server.root), str(mine)]}
    old = await installation.start("runtime", **allowed)
    url = server.path("app").as_uri()
    async with Client(nats_url) as client:
        client.serves("git.resolve-repository")(lambda request: {"url": url})
        session = await working(client, {"root": "app", "url": url}, {"root": str(mine)})
        assert await shell(session, "cat README; echo changed > README; rm -rf .git") == "start"
        await old.stop()
        await installation.start("runtime", work_dir=tmp_path / "other", **allowed)
        for each in session, await client.fork(session.id):
            assert (await shell(each, "cat README; ls -A")).split() == ["changed", "README"]
    assert list(mine.iterdir()) == []


@pytest.mark.slow
async def test_a_root_that_the_repository_around_it_ignores_is_checkpointed(client, server, issued):
    outer = {"root": ".", "url": server.create("outer", {".gitignore": "vendor/\n"})}
    session = await working(client, outer, {"root": "vendor/app", "url": server.url("app")})
    await shell(session, "echo unpushed > vendor/app/work; touch vendor/junk")
    fork = await client.fork(session.id)
    assert await shell(fork, "cat vendor/app/work; ls vendor") == "unpushed\napp\njunk"
