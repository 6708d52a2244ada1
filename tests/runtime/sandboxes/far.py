"""Far sides for the remote sandboxes: a real sshd on loopback, and stand-ins for other clients."""

import asyncio
import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import time
from asyncio.subprocess import PIPE
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Enclosure
from longhaul.runtime import sandboxes
from longhaul.runtime.sandboxes.local import Deadline
from longhaul.stack import downloads, programs
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.subjects import SessionKey

# The oldest Python that the guest runs on can be tried by naming it here.
PYTHON = os.environ.get("TEST_GUEST_PYTHON", os.path.realpath(sys.executable))

# Covers a folder with an empty one, then runs the rest as a user with no privileges.
_APART = """
mount -t tmpfs none "$1" && mount --bind "$2" /etc/passwd && shift 2 &&
exec unshare --user --map-user=1000 --map-group=1000 "$@"
"""


@functools.cache
def can_cover():
    argv = ["unshare", "-Urm", "sh", "-c", _APART, "-", "/mnt", "/etc/passwd", "true"]
    with contextlib.suppress(OSError):
        return subprocess.run(argv, capture_output=True).returncode == 0
    return False


def apart(covered, scratch):
    """A command prefix, under which the folder is empty and the user is `agent`."""
    if not can_cover():
        pytest.skip("This kernel allows no user namespace, so there can be no second disk.")
    covered.mkdir(exist_ok=True)
    (scratch / "passwd").write_text(f"agent:x:1000:1000::{scratch}:/bin/sh\n")
    return ["unshare", "-Urm", "sh", "-c", _APART, "-", str(covered), str(scratch / "passwd")]


async def _openssh():
    home = programs.cache_dir() / "openssh"
    if not home.exists():
        async with programs._fetching() as drafts:
            if not home.exists():
                records = await downloads.solve_conda("openssh >=10")
                await downloads.install_conda("OpenSSH", records, drafts / "openssh", home)
                (drafts / "openssh").rename(home)
    return home / "bin"


@dataclass
class Sshd:
    options: dict
    programs: Path
    # It has a copy of its own of what is in this folder, and shares everything else with us.
    covered: Path
    pid: int

    def there(self, path):
        return Path(f"/proc/{self.pid}/root{path}")


@contextlib.contextmanager
def sshd(folder):
    """Each connection gets a real sshd, from a listener that can have no race for its port."""
    prefix, found = apart(folder / "covered", folder), asyncio.run(_openssh())
    (keys := folder / "the keys").mkdir()
    for name in ("host", "user"):
        subprocess.run([found / "ssh-keygen", "-qN", "", "-t", "ed25519", "-f", keys / name])
    (folder / "sshd_config").write_text(
        f'HostKey "{keys}/host"\nAuthorizedKeysFile "{keys}/user.pub"\n'
        "StrictModes no\nPasswordAuthentication no\nAcceptEnv *\nPermitUserRC no\n"
    )
    inetd = (
        "import signal, socket, subprocess, sys\n"
        "signal.signal(signal.SIGCHLD, lambda *_: None)\n"
        "listener = socket.socket(fileno=0)\n"
        "while True:\n"
        "    with listener.accept()[0] as line:\n"
        "        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)\n"
        "        subprocess.Popen(sys.argv[1:], stdin=line, stdout=line)\n"
    )
    argv = [found / "sshd", "-i", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen(
            [*prefix, PYTHON, "-Ic", inetd, *argv], stdin=listener, env={"PATH": os.environ["PATH"]}
        )
    (keys / "known").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    options = {"host": "127.0.0.1", "port": port, "user": "agent", "python": PYTHON}
    options |= {"identity_file": str(keys / "user"), "known_hosts": str(keys / "known")}
    try:
        yield Sshd(options, found, folder / "covered", process.pid)
    finally:
        process.kill()
        process.wait()


class StandIn:
    """Puts `stand_in.py` on the PATH under a client's name, ahead of any real one."""

    def __init__(self, name, folder, monkeypatch):
        self.folder, self.covered = folder / "bin", folder / "covered"
        self.folder.mkdir()
        (self.folder / "apart.json").write_text(json.dumps(apart(self.covered, folder)))
        source = Path(__file__).with_name("stand_in.py").read_text()
        (self.folder / name).write_text(f"#!{PYTHON} -IS\n{source}")
        (self.folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{self.folder}:{os.environ['PATH']}")

    def calls(self, verb):
        lines = (self.folder / "calls").read_text().splitlines()
        return [each for each in map(json.loads, lines) if verb in each]

    def refuse(self, verb, complaint):
        (self.folder / f"refuse-{verb}").write_text(complaint)


@dataclass
class Far:
    """One session's folders on the worker, and how to open its sandbox."""

    name: str
    options: dict
    root: Path
    deadline: Deadline = field(default_factory=lambda: Deadline(time.monotonic() + 600))

    def __post_init__(self):
        # The home is too long for a socket's address.
        self.home, self.work = self.root / ("h" * 100) / "home", self.root / "spaces" / "work"
        for each in (self.home, self.work):
            each.mkdir(parents=True, exist_ok=True)

    def open(self, options=None, **fields):
        enclosure = {
            "session": SessionKey.of("default", "one"),
            "generation": 1,
            "home": self.home,
            "folders": [self.work],
            "env": {"HOME": str(self.home)},
            "programs": [],
            "options": self.options | (options or {}),
            "limits": ResourceLimits(),
            "deadline": self.deadline,
        }
        return sandboxes.load(self.name)(Enclosure(**enclosure | fields))

    async def refusal(self, options=None, **fields):
        with pytest.raises(AgentError) as raised:
            async with self.open(options, **fields):
                pass
        assert raised.value.code == "longhaul.sandbox-failed"
        return str(raised.value)

    async def sh(self, sandbox, script, *arguments):
        async with sandbox.start(["sh", "-ec", script, "-", *arguments], self.work) as process:
            out, err = await asyncio.gather(process.stdout.read(), process.stderr.read())
            assert await process.wait() == 0, err
        return out.decode(errors="surrogateescape")


# Prints the id of a daemon that has left its parent and its session, and stays.
DAEMON = ["sh", "-c", "(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600"]

_WORKER = """
import asyncio, json, pathlib, sys
from tests.runtime.sandboxes.far import DAEMON, Far

async def main(name, options, root):
    far = Far(name, json.loads(options), pathlib.Path(root))
    async with far.open() as sandbox, sandbox.start(DAEMON, far.work) as process:
        print(int(await process.stdout.readline()), flush=True)
        await asyncio.Future()

asyncio.run(main(*sys.argv[1:]))
"""


async def kill_a_worker(far):
    """Gives the daemon that a worker's command had started when the worker was killed."""
    argv = [sys.executable, "-c", _WORKER, far.name, json.dumps(far.options), far.root]
    worker = await asyncio.create_subprocess_exec(*argv, stdout=PIPE, cwd=Path(__file__).parents[3])
    try:
        return int(await worker.stdout.readline())
    finally:
        worker.kill()
        await worker.wait()


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def names(folder):
    return sorted(each.name for each in folder.iterdir())
