"""The machine of a test cluster: namespaces and cgroups of its own, with no route out."""

import contextlib
import ctypes
import os
import secrets
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

NODE, PODS, SERVICES = "10.244.0.1", "10.244.0.0/24", "10.96.0.0/24"
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
WAIT_SECONDS = 300
_NAMESPACES = ["--pid", "--mount", "--net", "--cgroup", "--ipc", "--uts"]
_CGROUPS = Path("/sys/fs/cgroup")


def until(condition, seconds=WAIT_SECONDS):
    """Polls slowly, since most conditions here start a program."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.5)
    return value


class Machine:
    def __init__(self, folder, shell, pid):
        self.folder, self._shell, self._pid = folder, shell, pid

    def start(self, name, *argv):
        """Until the machine ends. Its output goes to NAME.log."""
        print(f"{shlex.join(map(str, argv))} </dev/null &>{name}.log &", file=self._shell.stdin)
        self._shell.stdin.flush()

    def run(self, *argv, **options):
        enter = ["nsenter", f"--target={self._pid}", *_NAMESPACES]
        return subprocess.run([*enter, *argv], env={"PATH": PATH}, capture_output=True, **options)


@contextlib.contextmanager
def machine():
    """The calling thread, and whatever it starts, has the machine's network and no other."""
    # pytest's own folders have names too long for sockets.
    with tempfile.TemporaryDirectory(prefix="longhaul-cluster-") as folder, _cgroups() as groups:
        join = "".join(f"echo $$ > {shlex.quote(str(each))}/cgroup.procs; " for each in groups)
        argv = ["sh", "-ec", f'{join}exec "$@"', "-", "unshare", *_NAMESPACES, "--mount-proc"]
        argv += ["--kill-child", "bash", Path(__file__).with_name("enclose.sh")]
        env = {"PATH": PATH, "NODE": NODE, "SERVICES": SERVICES}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, cwd=folder, env=env, start_new_session=True, **pipes) as shell:
            assert shell.stdout.readline() == "ready\n", "The namespaces could not be made."
            pid = int(Path(f"/proc/{shell.pid}/task/{shell.pid}/children").read_text())
            with _network_of(pid):
                yield Machine(Path(folder), shell, pid)


@contextlib.contextmanager
def _network_of(pid):
    def join(file):
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns")

    with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{pid}/ns/net").open() as its:
        join(its)
        try:
            yield
        finally:
            join(ours)


@contextlib.contextmanager
def _cgroups():
    """One in each hierarchy. Under v1 it is beneath the caller's, whose limits then hold for it."""
    name, parents = f"longhaul-test-{secrets.token_hex(4)}", []
    if (_CGROUPS / "cgroup.controllers").exists():
        parents.append(_CGROUPS)
    else:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            hierarchy = _CGROUPS / (controllers.removeprefix("name=") or "unified")
            parents += [hierarchy / path.lstrip("/")] if hierarchy.exists() else []
    with contextlib.ExitStack() as stack:
        for group in (groups := [each / name for each in parents]):
            group.mkdir()
            stack.callback(_remove, group)
            if (group / "cpuset.effective_cpus").exists():  # Under v1 it starts with none.
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (group / file).write_text((group.parent / file).read_text())
        yield groups


def _remove(group):
    for folder, _, _ in os.walk(group, topdown=False):
        until(lambda folder=folder: not Path(folder, "cgroup.procs").read_text())
        Path(folder).rmdir()
