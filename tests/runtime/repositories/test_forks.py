"""A fork never writes to its parent's repository or branch."""

import pytest

from longhaul import Client, Refusal
from tests.runtime.repositories.work import by_user, pushed, working
from tests.runtime.sessions import ALLOW, shell

pytestmark = pytest.mark.confined

COMMIT = "echo idea > idea; git add -A; git commit -qm Idea; git log --format=%s"
slow = pytest.mark.slow


def state(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize(
    ("layout", "command"),
    [
        ("git -C main worktree add -q ../mine", "git rev-parse origin/main >/dev/null"),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                ("git clone -q --separate-git-dir=apart main mine", "true"),
                ("cp -r main mine; mv mine/.git apart; ln -s ../apart mine/.git", "true"),
                ("cp -r main mine; git -C mine config core.worktree $PWD/mine", "true"),
                ("cp -r main mine; git -C mine config core.worktree $PWD/main", "true"),
                ("git clone -q --shared main mine", "! test -e .git/objects/info/alternates"),
                (
                    "cp -r main mine; git -C mine worktree add -q ../linked",
                    "! git worktree remove --force linked 2>/dev/null",
                ),
                ("cp -r main mine; git -C mine worktree add -q inner", "cd inner"),
                (
                    "git init -q mine; cd mine;"
                    "git -c protocol.file.allow=always submodule -q add $PWD/../main lib;"
                    "echo gitdir: $PWD/.git/modules/lib > lib/.git",
                    "cd lib",
                ),
                (
                    "git init -q top; cd top;"
                    "git -c protocol.file.allow=always submodule -q add $PWD/../main lib;"
                    "ln -s top/lib ../mine",
                    "true",
                ),
            ]
        ),
    ],
)
async def test_a_fork_of_a_users_folder_has_its_history_and_leaves_it_alone(
    installation, nats_url, server, tmp_path, layout, command
):
    (top := tmp_path / "user").mkdir()
    by_user(top, f"git clone -q {server.path('app')} main; {layout}")
    await installation.start(allowed_folders=[str(top)])
    async with Client(nats_url) as client:
        agent = {"provider": "scripted", "cwd": str(top / "mine")}
        parent = await client.open(agent=agent, policy=ALLOW)
        await shell(parent, "true")
        before, fork = state(top), await client.fork(parent.id)
        shown = await shell(fork, f"{command} && {COMMIT}; git show --format= --name-only -- idea")
    assert shown.split() == ["Idea", "Start", "idea"]
    assert state(top) == before


@slow
async def test_a_fork_that_may_not_read_the_repository_begins_its_own(
    installation, nats_url, server, tmp_path
):
    (top := tmp_path / "user").mkdir()
    by_user(top, f"git clone -q {server.path('app')} main; git -C main worktree add -q ../mine")
    await installation.start("binder", "journal", "payloads")
    worker = await installation.start("runtime", allowed_folders=[str(top)])
    async with Client(nats_url) as client:
        agent = {"provider": "scripted", "cwd": str(top / "mine")}
        await shell(parent := await client.open(agent=agent, policy=ALLOW), "true")
        await worker.stop()
        await installation.start("runtime")
        before = state(top)
        assert await shell(await client.fork(parent.id), f"{COMMIT}; cat README") == "Idea\nstart"
    assert state(top) == before


async def test_a_fork_has_its_own_worktrees_and_branch(client, server, issued, app):
    server.commit("app", "main", {".gitignore": "/trees"})
    parent = await working(client, app)
    sha = await pushed(parent, "git worktree add -q trees/fix; touch trees/fix/a")
    fork = await client.fork(parent.id)
    await shell(fork, f"(cd trees/fix; {COMMIT}); git merge -q fix; git push -q")
    assert server.git("app", "rev-parse", "work") == sha
    assert await shell(parent, "git rev-parse fix") == sha


@slow
async def test_a_fork_of_an_earlier_releases_clone_leaves_its_parents_branch(
    client, server, issued, app
):
    sha = await pushed(await working(client, app), "touch a")
    parent = await working(client, {"root": "app", "url": app["url"], "ref": "work"})
    await shell(parent, "git update-ref -d refs/longhaul/note")
    await shell(await client.fork(parent.id), f"{COMMIT}; git push -q")
    assert server.git("app", "rev-parse", "work") == sha


@slow
async def test_a_fork_pushes_to_a_branch_of_its_own_and_never_to_its_parents(
    client, server, issued, app
):
    parent = await working(client, app)
    sha = await pushed(parent, "touch a")
    origin = {"session_id": parent.id, "seq": (await parent.summary()).head}
    with pytest.raises(Refusal, match="never writes to its parent's branch"):
        await working(client, app, fork_from=origin)
    fork = await working(client, {**app, "push": {"branch": "try"}}, fork_from=origin)
    await pushed(fork, f"{COMMIT}; git push -q; touch b")
    assert server.files("app", "try").keys() == {"README", "a", "idea", "b"}
    assert server.git("app", "rev-parse", "work") == sha


@slow
async def test_an_ignored_worktree_works_after_a_move_to_another_folder(
    installation, nats_url, server, tmp_path
):
    server.commit("app", "main", {".gitignore": "/trees"})
    await installation.start("binder", "journal", "payloads")
    old = await installation.start("runtime", allowed_folders=[str(server.root)])
    async with Client(nats_url) as client:
        session = await working(client, {"root": "app", "url": str(server.path("app"))})
        await shell(session, "git worktree add -q trees/fix; touch trees/fix/a")
        await old.stop()
        await installation.start("runtime", work_dir=tmp_path / "other")
        assert await shell(session, "git -C trees/fix status --short") == "?? a"


@slow
async def test_a_fork_in_the_middle_of_a_rebase_does_not_push_to_its_parents_branch(
    client, server, issued, app
):
    parent = await working(client, app)
    sha = await pushed(parent, "touch a")
    await shell(parent, "git rebase --exec false main; true")
    fork = await client.fork(parent.id)
    assert "Idea" in await shell(fork, f"git rebase --continue; {COMMIT}; git push; true")
    assert server.git("app", "rev-parse", "work") == sha


async def test_a_repository_around_the_work_dir_is_not_the_sessions(client, tmp_path):
    by_user(tmp_path, "git init -q")
    session = await client.open(agent="scripted", policy=ALLOW)
    assert "not a git repository" in await shell(session, "git status 2>&1; true")
