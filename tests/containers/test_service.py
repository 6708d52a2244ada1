"""`longhaul service` under a real systemd, in a container that has no network."""

import json

import pytest

from tests.e2e.machine import until

HOME, UID = "/home/longhaul", 10001
DATA = f"{HOME}/.local/share/longhaul"
TURN = """
import asyncio, json, sys
from longhaul import Client

async def main():
    async with Client(json.load(open(sys.argv[1]))["nats_url"]) as client:
        session = await client.open("kept", agent="claude", policy={"allow": ["shell"]})
        turn = await session.prompt(json.dumps([{"shell": "echo line >> file; wc -l < file"}]))
        print([e.payload.output async for e in turn if e.type == "agent.tool.completed"][0])

asyncio.run(main())
"""


class Machine:
    def __init__(self, engine, name, scope):
        self.engine, self.name, self.scope = engine, name, scope

    def run(self, *argv, user="longhaul", folder=HOME):
        flags = f"--user={user}", f"--workdir={folder}", f"--env=XDG_RUNTIME_DIR=/run/user/{UID}"
        return self.engine.attempt("exec", *flags, self.name, *argv)

    def service(self, *argv, folder="/"):
        user = "root" if self.scope else "longhaul"
        return self.run("longhaul", "service", *argv, *self.scope, user=user, folder=folder)

    def status(self):
        return json.loads(self.service("status", "--json").stdout or "{}")

    def ready(self, not_as=None):
        """Gives the service's pid."""
        until(lambda: (now := self.status()).get("ready") and now["pid"] != not_as)
        return self.status()["pid"]

    def reboot(self):
        self.engine.run("stop", "--time=200", self.name)
        self.engine.run("start", self.name)

    def turns(self):
        """Runs one, and gives how many the session's files have seen."""
        done = self.run("python", "-c", TURN, f"{DATA}/stack.json")
        assert done.returncode == 0, done.stderr
        return int(done.stdout)


@pytest.fixture(params=[[], ["--system"]], ids=["user", "system"])
def machine(plan, engine, request):
    if "systemd" not in plan.built:
        pytest.skip("Only Podman boots systemd without privileges.")
    name = engine.run("run", "-d", "--systemd=always", "--network=none", plan.built["systemd"])
    machine = Machine(engine, name, request.param)
    until(lambda: machine.run("loginctl").returncode == 0)
    if not machine.scope:  # As a login does.
        assert machine.run("systemctl", "start", f"user@{UID}", user="root").returncode == 0
    yield machine
    print(machine.run("journalctl", "--lines=40", user="root").stdout)
    engine.run("rm", "--force", "--time=0", name)


def test_it_comes_back_after_a_kill_and_a_reboot_but_not_on_bad_settings(machine):
    account = ["--user=longhaul"] if machine.scope else []
    installed = machine.service("install", "--scripted-model", *account, folder=HOME)
    assert installed.returncode == 0, installed.stderr
    pid = machine.ready()
    assert machine.turns() == 1

    machine.run("sh", "-c", f"kill -9 {pid}")
    machine.ready(not_as=pid)
    assert machine.turns() == 2

    machine.reboot()
    machine.ready()
    assert machine.turns() == 3

    machine.run("sh", "-c", "echo 'slots = \"many\"' > longhaul.toml")
    machine.reboot()
    until(lambda: machine.status().get("state") == "failed (failed)")
    assert machine.status()["lastExit"] == 78

    assert machine.service("uninstall").returncode == 0
    assert machine.status()["installed"] is False
    assert machine.run("pgrep", "postgres|nats-server").stdout == ""
    assert machine.run("test", "-d", f"{DATA}/postgres").returncode == 0
