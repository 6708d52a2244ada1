"""`pushed` means that the session's own work, and only that, is on the remote."""

import pytest

from longhaul_contracts import events
from tests.runtime.repositories.work import outcomes, pushed, refused, working
from tests.runtime.sessions import logged, play, shell

START = {"README": "start"}
slow = pytest.mark.slow


async def test_a_repository_that_the_agent_begins_inside_is_pushed_as_files(
    client, server, issued, app
):
    server.commit("app", "main", {".gitignore": "*.o"})
    session = await working(client, app)
    sha = await pushed(
        session,
        "git init -q site; (cd site; echo a > a; touch b.o; git add a; git commit -qm A);"
        "git add -A; git commit -qm Linked; git init -q site/deep; echo b > site/deep/b;"
        "git init -q empty",
    )
    assert server.files("app", sha) == START | {
        ".gitignore": "*.o",
        "site/a": "a",
        "site/deep/b": "b",
    }


@slow
async def test_a_clone_inside_is_left_out_until_it_holds_work(client, server, issued, app):
    url = server.create("lib", {"lib": "theirs"})
    session = await working(client, app)
    sha = await pushed(session, f"git clone -q {url}; echo a > a; git add -A; git commit -qm A")
    assert server.files("app", sha) == START | {"a": "a"}
    for command in "echo ours > lib/lib", "git -C lib commit -qam Ours":
        assert "lib is a clone of another repository" in await refused(session, command)
    assert server.files("app", await pushed(session, "rm -rf lib/.git"))["lib/lib"] == "ours"


async def test_work_in_the_agents_worktree_is_pushed_and_the_next_turn_builds_on_it(
    client, server, issued, app
):
    session = await working(client, app)
    sha = await pushed(session, "git worktree add -q trees/fix; echo a > trees/fix/a")
    assert server.files("app", sha) == START | {"a": "a"}
    why = await refused(session, "echo b > b; echo c > trees/fix/c")
    assert "the checkout on work, the worktree" in why
    sha = await pushed(session, "mv trees/fix/c .")
    assert server.files("app", sha) == START | {"a": "a", "b": "b", "c": "c"}


@slow
async def test_work_in_claude_codes_worktree_is_pushed(model, client, server, issued, app):
    session = await working(client, app, agent="claude")
    enter = {"tool": "EnterWorktree", "input": {"name": "fix"}}
    await (await play(session, enter, {"shell": "echo a > a; git branch --show-current"})).result()
    assert "worktree-fix" in (await logged(session, events.ToolCompleted))[-1].output
    [event] = await logged(session, (events.RepositoryPushed, events.RepositoryFailed))
    assert server.files("app", event.sha) == START | {"a": "a"}


@slow
async def test_a_worktree_that_is_gone_still_gives_its_commits(client, server, issued, app):
    session = await working(client, app)
    commit = "git worktree add -q ../w; cd ../w; echo a > a; git add a; git commit -qm A"
    sha = await pushed(session, f"({commit}); rm -r ../w")
    assert server.files("app", sha) == START | {"a": "a"}


async def test_another_branchs_commits_are_pushed_only_if_the_agent_merges_them(
    client, server, issued, app
):
    server.commit("app", "other", {"other": "theirs"}, "Not ready")
    session = await working(client, app)
    assert await outcomes(session, "git checkout -q other") == []
    assert '"Not ready" by Someone' in await refused(session, "echo a > a")
    assert server.git("app", "branch", "--list", "work") == ""
    sha = await pushed(session, "git checkout -q work; git merge --no-ff --no-commit other")
    assert server.files("app", sha) == START | {"a": "a", "other": "theirs"}


@slow
async def test_another_sessions_commits_are_someone_elses_too(client, server, issued, app):
    await pushed(await working(client, {**app, "push": {"branch": "first"}}), "touch first")
    session = await working(client, app)
    assert await outcomes(session, "git reset -q --hard origin/first") == []
    assert "commits from another branch" in await refused(session, "touch second")


@slow
async def test_work_may_stand_on_what_a_setup_has_checked_out(client, server, issued, app):
    server.commit("app", "release", {"release": ""})
    cloning = {
        "root": "b",
        "setup": f"git clone -qb release {app['url']} .",
        "push": {"branch": "b"},
    }
    session = await working(client, {**app, "setup": "git checkout -q release"}, cloning)
    shas = [each.sha for each in await outcomes(session, "touch a ../b/a")]
    assert [server.files("app", each).keys() for each in shas] == [{"README", "release", "a"}] * 2


@slow
async def test_work_follows_head_only_to_where_it_contains_the_branch(client, server, issued, app):
    session = await working(client, app)
    await pushed(session, "echo a > a")
    commit = "echo b > b; git add b; git commit -qm B"
    await pushed(session, f"git checkout -qb fix; {commit}; git push -q origin fix")
    sha = await pushed(session, "git checkout -q --detach; echo c > c")
    assert server.files("app", sha) == START | {"a": "a", "b": "b", "c": "c"}
    assert await outcomes(session, "git checkout -q HEAD~2") == []
    assert "at a detached commit, which is not built on work" in await refused(session, "touch d")
    sha = await pushed(
        session, "git checkout -q work; git add d; git commit -qm D; git checkout -q main"
    )
    assert server.files("app", sha).keys() == {"README", "a", "b", "c", "d"}


@slow
async def test_a_reset_and_commits_left_on_a_side_branch_are_each_told_once(
    client, server, issued, app
):
    session = await working(client, app)
    sha = await pushed(session, "echo a > a")
    aside = "git checkout -qb fix; git commit -q --allow-empty -m Fix; git checkout -q work"
    assert "on fix, which is not checked out" in await refused(session, aside)
    assert "work was reset" in await refused(session, "git reset -q --hard HEAD~")
    assert await outcomes(session, "true") == []
    assert "never pushes by force" in await refused(session, "touch b")
    assert server.git("app", "rev-parse", "work") == sha


@slow
async def test_the_upstreams_commits_may_be_taken_in_and_unpublished_ones_may_not(
    client, server, issued, app
):
    session = await working(client, app)
    await shell(session, "true")
    server.commit("app", "main", {"newer": ""})
    assert await outcomes(session, "git pull -q origin main") == []
    await pushed(session, "touch a")
    server.git("app", "update-ref", "refs/pull/1/head", server.commit("app", "x", {"pulled": ""}))
    server.git("app", "update-ref", "-d", "refs/heads/x")
    sha = await pushed(session, "git pull -q --no-rebase origin refs/pull/1/head")
    assert server.files("app", sha).keys() == {"README", "newer", "a", "pulled"}
    url = server.create("private", {"secret": ""})
    merge = f"git pull -q --no-rebase --allow-unrelated-histories {url} main"
    assert "a push would publish" in await refused(session, merge)


@slow
async def test_a_merge_is_concluded_only_once_its_markers_are_gone(client, server, issued, app):
    session = await working(client, app)
    await pushed(session, "echo ours > README")
    theirs = server.commit("app", "main", {"README": "theirs\n"})
    why = await refused(session, "git fetch -q; git merge origin/main; git add -A")
    assert "conflict markers in README" in why
    sha = await pushed(session, "echo ours > README")
    assert server.git("app", "rev-parse", f"{sha}^2") == theirs


@slow
async def test_delivered_files_that_the_agent_commits_are_not_pushed(client, server, issued, app):
    session = await working(client, app)
    add = "mkdir -p .longhaul/files; touch .longhaul/files/f a; git add -f .; git commit -qm All"
    assert ".longhaul/files/f" in await refused(session, add)
    sha = await pushed(session, "git reset -q --soft HEAD~")
    assert server.files("app", sha) == START | {"a": ""}


@slow
async def test_any_name_and_any_change_of_kind_is_committed(client, server, issued, app):
    server.commit("app", "main", {"folder/f": "", "file": "", "linked/f": ""})
    session = await working(client, app)
    sha = await pushed(
        session,
        "rm -r folder file linked; touch folder; mkdir file; touch file/f; ln -s file linked;"
        r"""touch -- -f ':(x) *' "$(printf 'a\nb\377')"; git mv README MOVED""",
    )
    names = {"MOVED", "folder", "file/f", "linked", "-f", ":(x) *", r'"a\nb\377"'}
    assert server.files("app", sha).keys() == names


async def test_a_refusal_carries_what_the_hook_said(client, server, issued, app):
    session = await working(client, app)
    (hooks := server.path("app") / "hooks").mkdir()
    (hooks / "pre-receive").write_text("#!/bin/sh\necho Sign your commits\nexit 1\n")
    (hooks / "pre-receive").chmod(0o755)
    assert "remote: Sign your commits" in await refused(session, "touch a")
    hook = "echo First; seq 100000; echo Last; echo Aside > /dev/stderr; exit 1"
    install = f"echo '{hook}' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push"
    why = await refused(session, install)
    assert [each for each in ("First", "Last", "Aside") if f"\n{each}\n" not in why] == []
    assert len(why) < 10_000
