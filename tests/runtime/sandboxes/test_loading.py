"""Choosing a sandbox by name: a fault is named, and nothing weaker takes its place."""

import contextlib
import subprocess
import sys

import psycopg
import pytest

from longhaul import Client
from longhaul.extensions.agents import AgentError
from longhaul.runtime import sandboxes
from longhaul.runtime.sandboxes import local
from longhaul.settings import BadSettings
from longhaul_contracts import events
from longhaul_contracts.commands import ResourceLimits
from tests.installation import eventually
from tests.runtime.sandboxes.enclosed import enclosed, run
from tests.runtime.sandboxes.far import is_gone
from tests.runtime.sessions import ALLOW, logged, play, shell

FAILED = "longhaul.sandbox-failed"


@contextlib.asynccontextmanager
async def hosted(enclosure):
    """A hosted sandbox, which fails wherever its option `fails` says."""

    def step(name):
        if enclosure.options.get("fails") == name:
            raise ConnectionError(f"no {name} with walrus-host-key")

    class Hosted(local.LocalSandbox):
        def start(self, argv, cwd, env=None):
            step("start")
            return super().start(argv, cwd, {**(env or {}), "WHERE": "hosted"})

        async def limit(self, limits):
            step("limit")

    step("open")
    yield Hosted(enclosure.env, enclosure.deadline)
    step("close")


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    (folder := tmp_path / "site" / "cloud-1.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: cloud\nVersion: 1\n")
    entries = [f"cloud = {__name__}:hosted", f"local = {__name__}:hosted", "broken = gone:open"]
    (folder / "entry_points.txt").write_text("\n".join(["[longhaul.sandboxes]", *entries]))
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setenv("CLOUD_KEY", "walrus-host-key")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("firecracker", {}, "no sandbox named firecracker. .*bubblewrap.*cloud"),
        ("broken", {}, "broken failed with ModuleNotFoundError"),
        ("local", {"network": False}, "no option network"),
        ("bubblewrap", {"bwrap": "true", "netwrok": False}, "netwrok is wrong"),
        ("bubblewrap", {"bwrap": "no-such-bwrap"}, "no no-such-bwrap. Install bubblewrap"),
        ("bubblewrap", {"bwrap": "false"}, "cannot run a command.*exited with 1"),
        ("bubblewrap", {"bwrap": "true", "read_only": ["/no/such"]}, "/no/such"),
        *[
            ("cloud", {"fails": step}, rf"cloud failed with ConnectionError: no {step} with \*\*\*")
            for step in ("open", "start", "limit", "close")
        ],
    ],
)
async def test_a_sandbox_that_cannot_be_had_gives_the_cause(name, options, cause, tmp_path, caplog):
    async def use():
        async with enclosed(name, tmp_path, options) as sandbox:
            await run(sandbox, "true")
            await sandbox.limit(ResourceLimits())

    with pytest.raises(AgentError, match=cause) as raised:
        await use()
    assert raised.value.code == FAILED
    assert "walrus-host-key" not in caplog.text


async def test_a_hosted_sandbox_is_not_blamed_for_its_users_error(tmp_path):
    with pytest.raises(KeyError):
        async with enclosed("cloud", tmp_path) as sandbox, sandbox.start(["true"], tmp_path):
            raise KeyError


def test_only_the_named_sandbox_is_imported():
    code = "import sys, longhaul.runtime.sandboxes as s; s.load('local'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    names = {each.removeprefix("longhaul.runtime.sandboxes.") for each in modules}
    assert names & {"local", "bubblewrap", "container", "ssh", "kubernetes"} == {"local"}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("landlok", {}, "no sandbox named landlok"),
        ("broken", {}, "ModuleNotFoundError"),
        *[(name, {"netwrok": False}, "netwrok") for name in sandboxes.NAMES],
    ],
)
async def test_a_worker_whose_sandbox_is_set_wrongly_does_not_start(
    installation, name, options, cause
):
    pools = {"default": {"sandbox": name, "sandbox_options": options}}
    refusal = pytest.RaisesExc(BadSettings, match=f"pools.default.sandbox: .*{cause}")
    with pytest.RaisesGroup(refusal, flatten_subgroups=True):
        await installation.start("runtime", pools=pools)


async def test_each_pool_has_its_own_sandbox(installation, nats_url):
    cloud = {"sandbox": "cloud", "sandbox_options": {"fails": "close"}}
    installation.settings["pools"] = {"default": {"sandbox": "local"}, "far": cloud}
    await installation.start()
    await installation.start("runtime", pool="far", worker_name="worker-2")
    async with Client(nats_url) as client:
        for pool, expected in (("default", "in"), ("far", "in hosted")):
            session = await client.open(agent="scripted", policy=ALLOW, pool=pool)
            assert await shell(session, "echo in $WHERE") == expected


async def test_a_lapse_ends_the_lease_of_a_sandbox_that_does_not_say_it_freezes(
    installation, nats_url, postgres_url, tmp_path
):
    await installation.start(pools={"default": {"sandbox": "cloud"}}, lease_seconds=1.5)
    async with Client(nats_url) as client:
        session, pid = await client.open(agent="scripted", policy=ALLOW), tmp_path / "pid"
        turn = await play(session, {"shell": f"echo $$ > {pid}; sleep 600"})
        shell_id = int(await eventually(lambda: pid.exists() and pid.read_text()))
        with psycopg.connect(postgres_url) as db:
            db.execute("LOCK longhaul.leases IN SHARE MODE")
            await eventually(lambda: is_gone(shell_id))
        assert (await turn.result()).status == "completed"
        assert [each.status for each in await logged(session, events.ToolCompleted)] == ["unknown"]
