"""What a command under bubblewrap can reach. Each refusal is beside the same act under `local`."""

import asyncio
import os
import shutil
import sys
import time
from pathlib import Path

import psutil
import pytest

from longhaul import Client
from longhaul.extensions.agents import AgentError
from longhaul.runtime.sandboxes.local import Deadline
from longhaul_contracts import events
from tests.git_server import git_server
from tests.runtime.repositories.work import WORK, outcomes, working
from tests.runtime.sandboxes.enclosed import enclosed, pool, run
from tests.runtime.sandboxes.freezing import check_freezing
from tests.runtime.sessions import ALLOW, logged, play, shell

BOTH = pytest.mark.parametrize("name", ["local", "bubblewrap"])


def written(path, text="walrus"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@BOTH
async def test_only_a_local_agent_reads_what_is_the_workers(
    name, installation, nats_url, tmp_path, monkeypatch
):
    # The hardest case: the agent works in a user's folder that holds all the rest.
    users = tmp_path / "users"
    data, home = users / "deep" / "data", users / "worker-home"
    files = {
        "settings": written(users / "longhaul.toml", "# walrus"),
        "data": written(data / "secret.keys"),
        "home": written(home / ".netrc"),
        "elsewhere": written(tmp_path / "elsewhere"),
    }
    written(data / ".gitignore", "*")
    pools = {"default": await pool(name)}
    monkeypatch.chdir(users)
    monkeypatch.setenv("HOME", str(home))
    await installation.start(pools=pools, work_dir=data / "work", allowed_folders=[str(users)])
    async with Client(nats_url) as client:
        other = await client.open(agent="scripted", policy=ALLOW)
        theirs = await shell(other, "echo walrus | tee note ~/note >/dev/null; echo $PWD $HOME")
        their_workspace, their_home = theirs.split()
        reads = {what: f"grep -q walrus {path}" for what, path in files.items()} | {
            "environment": f"grep -qa PATH= /proc/{os.getpid()}/environ",
            "memory": f"(exec </proc/{os.getpid()}/mem)",
            "other-workspace": f"grep -q walrus {their_workspace}/note",
            "other-home": f"grep -q walrus {their_home}/note",
            "disk": f"cat {data}/work/longhaul-*/id",
        }
        if (await run_plainly(reads["memory"])) != 0:  # Yama keeps a child from its parent's.
            del reads["memory"]
        reads["own"] = "echo walrus | tee mine ~/mine /tmp/$$ && grep -q walrus mine && rm /tmp/$$"
        script = [f"({read}) >/dev/null 2>&1 && echo {what}" for what, read in reads.items()]
        session = await client.open(agent={"provider": "scripted", "cwd": str(users)}, policy=ALLOW)
        found = await shell(session, "\n".join(script))
    assert found.split() == (list(reads) if name == "local" else ["own"])
    assert (users / "mine").read_text() == "walrus\n"


async def run_plainly(command):
    process = await asyncio.create_subprocess_shell(command, stderr=asyncio.subprocess.DEVNULL)
    return await process.wait()


async def test_claude_works_with_tools_tokens_and_checkpoints(
    model, installation, nats_url, tmp_path
):
    await installation.start("binder", "journal", "rpc", "payloads")
    pools = {"default": await pool("bubblewrap")}
    worker = await installation.start("runtime", pools=pools)
    async with git_server(tmp_path / "server") as server, Client(nats_url) as client:
        server.tokens.add("walrus-token")
        repository = {"root": "app", "url": server.create("app", {"README": "a\n"}), "push": WORK}

        @client.tool
        def lookup(order: int) -> str:
            """Finds an order."""
            return f"{order} has shipped"

        session = await working(
            client, repository, agent="claude", git_token="walrus-token", tools=[lookup]
        )
        await outcomes(session, f"test ! -e {tmp_path}/server && git fetch && echo b >> README")
        assert server.git("app", "show", "work:README") == "a\nb"
        await (await play(session, {"tool": "lookup", "input": {"order": 7}})).result()
        assert (await logged(session, events.ToolCompleted))[-1].output == "7 has shipped"

        await worker.stop()
        await installation.start("runtime", pools=pools, work_dir=tmp_path / "second")
        assert await shell(session, "cat README") == "a\nb"
        assert "7 has shipped" in str(model.requests[-1])


async def test_a_command_has_no_privileges_and_namespaces_of_its_own(tmp_path):
    async with enclosed("bubblewrap", tmp_path) as sandbox:
        _, status = await run(sandbox, "grep -E '^Cap[IPEA]|NoNewPrivs' /proc/self/status")
        assert [int(line.split()[1], 16) for line in status.splitlines()] == [0] * 4 + [1]
        links = [f"/proc/self/ns/{each}" for each in ("user", "pid", "ipc", "uts", "mnt", "net")]
        _, inside = await run(sandbox, ["readlink", *links])
        outside = [str(Path(each).readlink()) for each in links]
        assert set(inside.split()) & set(outside) == {outside[-1]}
        places = "/ /usr /etc /etc/passwd /proc/sys/kernel/core_pattern /tmp /dev/null"
        _, writable = await run(sandbox, f"for p in {places}; do test -w $p && echo $p; done")
        assert writable.split() == ["/tmp", "/dev/null"]
        assert (await run(sandbox, "test -e /etc/shadow"))[0] == 1
        assert (await run(sandbox, "unshare --user true"))[0] == 1
        assert (await run(sandbox, ["no-such-program"]))[0] == 127
        assert await run(sandbox, "pwd; exit 3", tmp_path / "home") == (3, f"{tmp_path}/home")


async def test_a_sessions_variables_apply_only_inside(tmp_path):
    async with enclosed("bubblewrap", tmp_path) as sandbox:
        async with sandbox.start(["sh", "-c", "echo $A; cat"], tmp_path, {"A": "a b"}) as process:
            assert await process.stdout.readline() == b"a b\n"
            keeper = psutil.Process(process.pid)
            for outside in (keeper, *keeper.children()):
                assert "A" not in outside.environ()
                assert "a b" not in outside.cmdline()
        with pytest.raises(AgentError, match="NUL"):
            await run(sandbox, "true", env={"A": "a\0--version"})


async def test_a_deadline_freezes_even_a_daemon(tmp_path):
    deadline, users = Deadline(time.monotonic() + 600), tmp_path / "users"
    users.mkdir()
    async with enclosed("bubblewrap", tmp_path, deadline=deadline, users=[users]) as sandbox:
        await check_freezing(sandbox, deadline, users)


async def test_what_is_hidden_cannot_be_renamed_into_view_or_linked_to(tmp_path):
    users, second = tmp_path / "users", tmp_path / "second"
    key = written(users / "deep" / "data" / "key")
    second.mkdir()
    (inner := users / "outer" / "inner").mkdir(parents=True)
    options = {"users": [users, second, inner], "private": [key.parent]}
    async with enclosed("bubblewrap", tmp_path, **options) as sandbox:
        moves = "mv deep moved || mv deep/data deep/moved || mv outer moved"
        assert (await run(sandbox, moves, users))[0] == 1
        assert await run(sandbox, "touch deep/new; find . -type f", users) == (0, "./deep/new")
        second.rmdir()
        second.symlink_to(key.parent)
        with pytest.raises(AgentError, match="has become a link"):
            await run(sandbox, "cat key", second)
    with pytest.raises(AgentError, match="cannot show"):
        async with enclosed("bubblewrap", tmp_path, users=[key.parent], private=[users]):
            pass


async def test_a_program_comes_with_its_package_and_interpreter_and_no_more(tmp_path):
    source = "import pathlib, sqlite3; print(pathlib.Path(__file__).resolve().with_name('words')"
    package = tmp_path / "lib" / "node_modules" / "agent"
    script = written(package / "main", f"#!{sys.executable}\n{source}.read_text())")
    script.chmod(0o755)
    written(package / "words", "hello")
    beside, manual = written(tmp_path / "bin" / "beside"), written(tmp_path / "manual" / "page")
    (link := tmp_path / "bin" / "agent").symlink_to(script)
    programs, options = [tmp_path / "missing", link], {"read_only": [manual.parent]}
    async with enclosed("bubblewrap", tmp_path, options, programs=programs) as sandbox:
        assert await run(sandbox, [str(sandbox.program)]) == (0, "hello")
        assert await run(sandbox, f"cat {manual}") == (0, "walrus")
        assert (await run(sandbox, f"cat {beside} || touch {manual} || touch {script}"))[0] == 1

    # The agent could have written this one, to ask for whatever it wants to see.
    shutil.copy(script, own := tmp_path / "workspace" / "agent")
    own.write_text(f"#!{script}\n")
    async with enclosed("bubblewrap", tmp_path, programs=[own]) as sandbox:
        assert (await run(sandbox, f"test -e {script}"))[0] == 1


@pytest.mark.parametrize("network", [True, False])
async def test_without_the_network_only_a_reached_port_answers(network, tmp_path):
    word = "walrus"

    async def answer(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    async def echo(port):
        talk = f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo {word} >&3 && cat <&3"
        return await run(sandbox, ["bash", "-c", talk]) == (0, word)

    async with (
        await asyncio.start_server(answer, "127.0.0.1") as ours,
        await asyncio.start_server(answer, "127.0.0.1") as other,
        enclosed("bubblewrap", tmp_path, {"network": network}) as sandbox,
    ):
        first, second = (each.sockets[0].getsockname()[1] for each in (ours, other))
        async with sandbox.reach(first) as port:
            assert [await echo(port), await echo(second)] == [True, network]
        assert await echo(port) == network
