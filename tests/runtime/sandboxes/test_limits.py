"""Memory and CPU limits, in real cgroups wherever this user may create one."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from longhaul import Client
from longhaul.runtime.sandboxes import cgroups
from longhaul_contracts.commands import ResourceLimits
from tests.installation import eventually
from tests.runtime.sandboxes.enclosed import enclosed, run
from tests.runtime.sessions import ALLOW, shell

BOTH = pytest.mark.parametrize("name", ["local", "bubblewrap"])
MOUNTS = """\
36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw
37 36 0:33 /pod /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
"""


def holding(mib):
    return f"dd if=/dev/zero of=/dev/null bs={mib}M count=1 2>/dev/null"


def cgroup_of(pid, controller):
    texts = (Path(f"/proc/{pid}/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
    return cgroups.locate(controller, *texts).folder


def command_of(process):
    return psutil.Process(process.pid).children()[0].pid


@pytest.fixture
def delegated():
    try:
        own = [cgroups.own(each) for each in ("memory", "cpu")]
    except OSError as error:
        pytest.skip(str(error))
    if not all(os.access(each.folder, os.W_OK) for each in own):
        pytest.skip("No cgroup is delegated to this user.")


@BOTH
async def test_memory_is_limited_for_all_commands_together(name, delegated, tmp_path):
    holder = "dd if=/dev/zero bs=40M count=1 2>/dev/null | (head -c1; cat >/dev/null <&3)"
    async with enclosed(name, tmp_path, limits=ResourceLimits(memory_mb=64)) as sandbox:
        assert (await run(sandbox, holding(40)))[0] == 0
        assert (await run(sandbox, holding(80)))[0] == 137
        argv = ["bash", "-o", "pipefail", "-c", f"exec 3<&0; {holder}"]
        async with sandbox.start(argv, tmp_path) as process:
            await process.stdout.readexactly(1)
            folder = cgroup_of(command_of(process), "memory")
            assert cgroup_of(process.pid, "memory") == cgroup_of("self", "memory") != folder
            assert folder.parent == cgroups.own("memory").folder
            second, _ = await run(sandbox, holding(40))
            process.stdin.close()
            assert 137 in (second, await process.wait())
        await sandbox.limit(ResourceLimits(memory_mb=128))
        assert (await run(sandbox, holding(80)))[0] == 0
        await sandbox.limit(ResourceLimits())
        assert (await run(sandbox, holding(140)))[0] == 0
    assert not folder.exists()


@BOTH
async def test_a_first_limit_takes_in_what_is_running(name, delegated, tmp_path):
    script = f"echo; read go; {holding(80)}; echo $?; while :; do :; done"
    async with (
        enclosed(name, tmp_path) as sandbox,
        sandbox.start(["sh", "-c", script], tmp_path) as process,
    ):
        await process.stdout.readline()
        for controller in ("memory", "cpu"):
            assert cgroup_of(command_of(process), controller) == cgroup_of("self", controller)
        await sandbox.limit(ResourceLimits(memory_mb=32, cpus=1e9))
        process.stdin.write(b"\n")
        assert await process.stdout.readline() == b"137\n"
        await sandbox.limit(ResourceLimits(cpus=0.02))
        stat = cgroup_of(command_of(process), "cpu") / "cpu.stat"
        await eventually(lambda: "nr_throttled 0\n" not in stat.read_text())
    assert not stat.parent.exists()


async def test_a_session_gets_the_lower_of_its_own_limit_and_its_pools(
    delegated, installation, nats_url
):
    await installation.start(pools={"default": {"memory_mb": 64}})
    script = f"for n in 16 48 80; do {holding('${n}')}; echo $?; done 2>/dev/null"
    async with Client(nats_url) as client:
        agent = {"provider": "scripted", "limits": {"memoryMb": 32}}
        session = await client.open(agent=agent, policy=ALLOW)
        assert (await shell(session, script)).split() == ["0", "137", "137"]
        await session.configure(memory_mb=1000)
        assert (await shell(session, script)).split() == ["0", "0", "137"]
        starved = await client.open(agent={"provider": "claude", "limits": {"memoryMb": 8}})
        error = (await (await starved.prompt("hello")).result()).error
        assert "memory limit of 8 MiB" in error.message


async def test_a_limit_that_cannot_be_enforced_says_how_to_delegate(tmp_path):
    # A worker under bubblewrap has no cgroup mounted, as in many containers.
    code = (
        "from longhaul.runtime.sandboxes.cgroups import *\n"
        "Cgroups().limit(ResourceLimits(), [])\n"
        "try: Cgroups().limit(ResourceLimits(cpus=1), [])\n"
        "except AgentError as error: print(error.code, error)"
    )
    sources = Path(__file__).parents[3]
    options = {"read_only": [sources / "services", sources / "contracts"]}
    async with enclosed("bubblewrap", tmp_path, options, programs=[Path(sys.executable)]) as inside:
        _, output = await run(inside, [sys.executable, "-c", code])
    assert output.startswith("longhaul.sandbox-failed This worker cannot enforce a cpu limit")
    assert "Delegate=yes" in output


@pytest.mark.parametrize(
    ("controller", "memberships", "expected"),
    [
        ("cpu", "3:cpu,cpuacct:/pod/a\n0::/b", ("/sys/fs/cgroup/cpu,cpuacct/a", 1)),
        ("memory", "3:cpu,cpuacct:/pod/a\n0::/b:c", ("/sys/fs/cgroup/unified/b:c", 2)),
        ("cpu", "3:cpu,cpuacct:/other", None),
        ("memory", "4:memory:/\n0::/", None),
        ("memory", "0::/../outside", None),
    ],
)
def test_the_workers_own_cgroup_is_found_in_either_version(controller, memberships, expected):
    found = cgroups.locate(controller, memberships, MOUNTS)
    assert (found and (str(found.folder), found.version)) == expected
