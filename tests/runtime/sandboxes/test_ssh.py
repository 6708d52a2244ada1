"""The ssh sandbox, against a real sshd on loopback that has a disk of its own."""

import asyncio
import os
import time
from pathlib import Path

import psutil
import pytest

from longhaul import Client
from longhaul.extensions.agents import AgentError
from longhaul.runtime.providers.claude.program import PROGRAMS
from longhaul.runtime.sandboxes import cgroups
from longhaul.runtime.sandboxes.keeper import FROZEN_SECONDS
from longhaul.transport.files import File
from longhaul_contracts import events, rpc
from longhaul_contracts.commands import ResourceLimits
from tests.git_server import git_server
from tests.installation import eventually
from tests.runtime.sandboxes import far as far_sides
from tests.runtime.sandboxes.far import DAEMON, Far, is_gone, kill_a_worker, names
from tests.runtime.sandboxes.freezing import check_freezing
from tests.runtime.sandboxes.remote_cases import Cases, check_memory_limit
from tests.runtime.sessions import ALLOW, logged, play, shell


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with far_sides.sshd(tmp_path_factory.mktemp("sshd")) as sshd:
        yield sshd


@pytest.fixture
def far(sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd.programs}:{os.environ['PATH']}")
    return Far("ssh", sshd.options, sshd.covered / tmp_path.name)


def guest_of(pid):
    return next(each for each in psutil.Process(pid).parents() if "readline" in each.cmdline()[-1])


class TestWithItsOwnDisk(Cases):
    pass


class TestWithASharedFolder(Cases):
    @pytest.fixture
    def far(self, far, tmp_path):
        return Far("ssh", far.options, tmp_path)


async def test_a_sync_is_by_request_and_the_sandbox_wins_a_conflict(far, sshd):
    async with far.open() as sandbox:
        (far.work / "both").write_text("ours")
        (far.home / "later").touch()
        sshd.there(far.work / "both").write_text("theirs")
        await sandbox.sync(far.work)
        assert (far.work / "both").read_text() == "theirs"
        assert names(sshd.there(far.home)) == []
        # One that is cancelled leaves the next nothing to stumble on.
        cancelled = asyncio.create_task(sandbox.sync())
        await asyncio.sleep(0)
        cancelled.cancel()
        await sandbox.sync()
        assert names(sshd.there(far.home)) == ["later"]
        await far.sh(sandbox, "mkdir -p a/b; touch a/b/c; chmod 555 a/b a")
        (far.work / "a/b/c").write_text("into a read-only folder")
        assert await far.sh(sandbox, "cat a/b/c") == "into a read-only folder"
    assert names(sshd.there(far.root)) == []


async def test_the_tree_and_the_files_go_with_a_killed_worker(far, sshd):
    daemon = await kill_a_worker(far)
    await eventually(lambda: is_gone(daemon) and not names(sshd.there(far.root)))


async def test_the_tree_dies_long_after_the_deadline_though_the_connection_stays(far):
    async with far.open() as sandbox, sandbox.start(DAEMON, far.work) as process:
        daemon = int(await process.stdout.readline())
        far.deadline.move(time.monotonic() - FROZEN_SECONDS + 1)
        with pytest.raises(AgentError, match="lease was not renewed"):
            await process.stdout.read()
        await eventually(lambda: is_gone(daemon))
    far.deadline.end()
    assert "lease ended" in await far.refusal()


async def test_a_frozen_guest_gives_its_folders_up_to_the_next_workers(far):
    async with far.open() as sandbox, sandbox.start(DAEMON, far.work) as process:
        daemon = int(await process.stdout.readline())
        far.deadline.move(time.monotonic())
        successor = Far("ssh", far.options, far.root)
        async with successor.open(generation=2) as taken:
            assert is_gone(daemon)
            assert await successor.sh(taken, "echo here") == "here\n"


async def test_a_lost_connection_deletes_nothing_and_the_next_generation_starts_clean(far, sshd):
    (far.work / "kept").write_text("kept")
    async with far.open() as sandbox, sandbox.start(DAEMON, far.work) as process:
        daemon = int(await process.stdout.readline())
        sshd.there(far.work / "stale").touch()
        guest_of(daemon).kill()
        with pytest.raises(AgentError, match="ssh exited with 255") as raised:
            await sandbox.sync()
        assert (raised.value.code, await process.wait()) == ("longhaul.sandbox-failed", 255)
    await eventually(lambda: is_gone(daemon))
    assert sshd.there(far.work / "stale").exists()
    async with far.open(generation=2) as sandbox:
        assert await far.sh(sandbox, "ls -A; cat kept") == "kept\nkept"


async def test_a_folder_that_the_far_side_has_of_its_own_is_left_alone(far, sshd):
    async with far.open():  # By now the sshd has its disk.
        pass
    sshd.there(far.work).mkdir(parents=True)
    sshd.there(far.work / "precious").touch()
    assert "files there that longhaul did not put there" in await far.refusal()
    assert names(sshd.there(far.work.parent)) == ["work"]
    assert names(sshd.there(far.work)) == ["precious"]


async def test_the_workers_private_files_are_neither_sent_nor_replaced(far):
    (private := far.work / "longhaul.toml").write_text("secret")
    async with far.open(private=[private]) as sandbox:
        assert await far.sh(sandbox, "ls -A; echo planted > longhaul.toml") == ""
    assert private.read_text() == "secret"


async def test_a_sandbox_that_writes_too_much_fails_and_leaves_no_part(far):
    async with far.open({"max_bytes": 1000}) as sandbox:
        await far.sh(sandbox, "head -c 1001 /dev/zero > big")
        with pytest.raises(AgentError, match="max_bytes"):
            await sandbox.sync()
    assert names(far.work) == []


async def test_a_wrap_runs_around_the_guest_and_may_print_a_greeting(far):
    wrap = ["sh", "-c", 'echo Welcome; PATH="/it is; wrapped:$PATH" exec "$@"', "-"]
    async with far.open({"wrap": wrap}) as sandbox:
        assert (await far.sh(sandbox, 'echo "$PATH"')).startswith("/it is; wrapped:")


async def test_a_memory_limit_is_enforced_on_the_far_side(far):
    probe = cgroups.Cgroups()
    try:
        probe.limit(ResourceLimits(memory_mb=128), [])
    except AgentError:
        pytest.skip("No cgroup is delegated to this user.")
    probe.remove()
    await check_memory_limit(far)


async def test_a_limit_that_cannot_be_enforced_is_an_error(far):
    hiding = 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"'
    wrap = ["unshare", "-Urm", "sh", "-c", hiding, "-"]
    refusal = await far.refusal({"wrap": wrap}, limits=ResourceLimits(memory_mb=128))
    assert "cannot apply limits" in refusal
    assert "Delegate" in refusal


async def test_a_host_with_another_key_or_an_unknown_one_is_refused(far, tmp_path):
    other = Path(far.options["identity_file"] + ".pub").read_text()
    for text in (f"[127.0.0.1]:{far.options['port']} {other}", ""):
        (tmp_path / "known").write_text(text)
        refusal = await far.refusal({"known_hosts": str(tmp_path / "known")})
        assert "Host key verification failed" in refusal
        assert (tmp_path / "known").read_text() == text


async def test_a_missing_client_or_python_is_named(far, monkeypatch, tmp_path):
    assert "no-such-python" in await far.refusal({"python": "no-such-python"})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs ssh" in await far.refusal()


async def test_an_option_that_is_unknown_or_that_ssh_would_misread_is_refused(far):
    bad = {"host": "-V", "user": "-V", "port": 0, "identity_file": '/a" "b', "known_hosts": "/%h"}
    for name, value in {**bad, "hots": "a"}.items():
        assert f"({name}: " in await far.refusal({name: value})


def worker(far, name, **pool):
    pools = {"default": {"sandbox": "ssh", "sandbox_options": far.options, **pool}}
    return {"worker_name": name, "work_dir": far.root / name, "pools": pools}


@pytest.fixture
async def remote_client(installation, nats_url):
    await installation.start("binder", "journal", "rpc", "payloads")
    async with Client(nats_url) as client:
        yield client


@pytest.mark.parametrize("disk", ["separate", "shared"])
async def test_a_session_has_its_files_and_git_credentials_and_moves_to_another_worker(
    far, installation, remote_client, tmp_path, disk
):
    far = far if disk == "separate" else Far("ssh", far.options, tmp_path)
    first = await installation.start("runtime", **worker(far, "one"))

    @remote_client.serves("git.issue-token")
    async def issue(request: rpc.TokenRequest) -> rpc.IssuedToken:
        return rpc.IssuedToken(token="issued-walrus-token")

    async with git_server(tmp_path / "server") as server:
        server.tokens.add("issued-walrus-token")
        url = server.create("app", {"README": "start\n"})
        app = {"root": "app", "url": url, "push": {"branch": "work"}}
        session = await remote_client.open(agent="scripted", policy=ALLOW, repositories=[app])
        copy = "cat README $(find .. -name given.txt) > made; git ls-remote origin"
        steps = {"shell": copy}, {"tool": "publish_artifact", "input": {"path": "made"}}
        turn = await play(session, *steps, attachments=[File("given.txt", b"attached")])
        result = await turn.result()
        assert result.status == "completed", result.error
        assert "refs/heads/main" in (await logged(session, events.ToolCompleted))[0].output
        await session.download((await session.artifacts())[0], tmp_path / "got")
        assert (tmp_path / "got").read_text() == "start\nattached"
        assert server.git("app", "show", "work:made") == "start\nattached"
        await first.stop()
        await installation.start("runtime", **worker(far, "two"))
        place, *made = (await shell(session, "pwd; cat made")).split("\n")
        assert (place.startswith(str(far.root / "two")), made) == (True, ["start", "attached"])


@pytest.mark.slow
async def test_claude_code_works_there_and_goes_on_after_the_connection_is_lost(
    far, sshd, installation, remote_client, model
):
    await installation.start("runtime", **worker(far, "one", programs={"claude": PROGRAMS[0]}))
    session = await remote_client.open(agent="claude", policy=ALLOW)
    place = Path(await shell(session, "echo walrus > file; pwd"))
    assert not (place / "file").samefile(sshd.there(place / "file"))
    turn = await play(session, {"shell": "echo $$ > pid.new; mv pid.new pid; sleep 600"})
    await eventually(sshd.there(place / "pid").exists)
    guest_of(int(sshd.there(place / "pid").read_text())).kill()
    assert (await turn.result()).error.code == "longhaul.sandbox-failed"
    assert await shell(session, "cat file") == "walrus"
    assert "echo walrus > file" in str(model.requests[-1])


async def test_a_deadline_freezes_the_tree_a_later_one_thaws_it_and_a_fence_kills_it(far):
    async with far.open() as sandbox:
        await check_freezing(sandbox, far.deadline, far.work)
