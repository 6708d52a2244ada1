"""What every remote sandbox must do. A test class inherits these, and gives the fixture `far`."""

import asyncio
import os
from pathlib import Path

import pytest

from longhaul.runtime.sandboxes.remote.wire import socket_address
from longhaul_contracts.commands import ResourceLimits
from tests.runtime.sandboxes.far import DAEMON, names

_CLIENT = """
import os, socket, sys
if sys.argv[1].isdigit():
    line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
else:
    os.chdir(os.path.dirname(sys.argv[1]))
    line = socket.socket(socket.AF_UNIX)
    line.connect(os.path.basename(sys.argv[1]))
line.sendall(b"x" * 3_000_000)
line.shutdown(socket.SHUT_WR)
print(line.makefile().read(), end="")
"""


async def _count(reader, writer):
    writer.write(b"%d bytes" % len(await reader.read()))
    writer.close()


class Cases:
    async def test_a_command_gets_its_arguments_and_variables_and_no_others(self, far, monkeypatch):
        monkeypatch.setenv("WORKERS_SECRET", "walrus")
        odd = "a b'\"$(id)\n;é\\"
        async with far.open(programs=[Path("/no/such"), Path("sh")]) as sandbox:
            assert sandbox.program.name == "sh"
            assert await far.sh(sandbox, 'printf %s "$1"; pwd', odd) == f"{odd}{far.work}\n"
            async with sandbox.start(["env", "-0"], far.home, {"ODD": odd}) as process:
                found = (await process.stdout.read()).decode().split("\0")[:-1]
            env = dict(each.split("=", 1) for each in found)
            assert env.keys() - {"LC_CTYPE"} == {"HOME", "ODD", "PATH"}
            assert env["ODD"] == odd
            async with sandbox.start(["no-such-program"], far.work) as process:
                assert await process.wait() == 127
            with pytest.raises(FileNotFoundError):
                async with sandbox.start(["true"], far.work / "no such folder"):
                    pass

    async def test_streams_flow_while_another_is_stalled_and_leaving_kills_the_tree(self, far):
        data = os.urandom(3_000_000)
        async with far.open() as sandbox:
            async with sandbox.start(DAEMON, far.work) as stalled:
                daemon = int(await stalled.stdout.readline())
                stalled.stdin.write(data)
                async with sandbox.start(["cat"], far.work) as process:
                    process.stdin.write(data)
                    process.stdin.close()
                    assert await process.stdout.read() == data
                assert stalled.stdin.transport.get_write_buffer_size()
            assert stalled.returncode == 137
            await far.sh(sandbox, f"! kill -0 {daemon}")

    async def test_each_side_sees_what_the_other_wrote(self, far):
        (far.work / "ours").write_text("from the worker")
        async with far.open() as sandbox:
            script = 'mkdir -p a/b; mv ours a/b/moved; ln -s a link; echo theirs > "$HOME/note"'
            await far.sh(sandbox, script)
            assert names(far.work) == ["a", "link"]
            assert (far.work / "link/b/moved").read_text() == "from the worker"
            assert (far.home / "note").read_text() == "theirs\n"
            (far.home / "note").unlink()
            assert await far.sh(sandbox, 'ls -A "$HOME"') == ""
        assert (far.work / "a/b/moved").exists()

    async def test_commands_reach_a_port_and_a_socket_of_the_workers(self, far):
        path, python = far.home / ".socket", far.options.get("python", "python3")
        with socket_address(path) as address:
            by_path = await asyncio.start_unix_server(_count, address)
        by_port = await asyncio.start_server(_count, "127.0.0.1", 0)
        async with by_path, by_port, far.open() as sandbox:
            for ours in (by_port.sockets[0].getsockname()[1], path):
                async with sandbox.reach(ours) as theirs:
                    said = await far.sh(sandbox, '"$@"', python, "-ISc", _CLIENT, str(theirs))
                assert said == "3000000 bytes"
        assert path.is_socket()


async def check_memory_limit(far, **limits):
    """A program fits once the limit is raised, and is killed once it is lowered again."""
    hungry = '"$1" -ISc "b\'x\' * (200 << 20)" || echo killed'
    python = far.options.get("python", "python3")
    async with far.open(limits=ResourceLimits(memory_mb=128, **limits)) as sandbox:
        assert await far.sh(sandbox, "echo fits") == "fits\n"
        await sandbox.limit(ResourceLimits(memory_mb=512, **limits))
        assert await far.sh(sandbox, hungry, python) == ""
        await sandbox.limit(ResourceLimits(memory_mb=128, **limits))
        assert await far.sh(sandbox, hungry, python) == "killed\n"
