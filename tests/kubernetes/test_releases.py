"""The chart's pods on a real node: a trial, and its move to external servers."""

import asyncio
import json
import shlex

import pytest

from longhaul import Client
from tests.chaos.certificates import Authority
from tests.chaos.load import POLICY
from tests.infra.charts import of_kind, render
from tests.infra.turn import run_a_turn
from tests.kubernetes.machine import until
from tests.kubernetes.releases import documented, shell

pytestmark = pytest.mark.timeout(1800)


async def test_a_trial_runs_turns_and_has_its_sessions_again_after_an_uninstall(release):
    notes = await release.apply()
    token, status = (
        release.space.cluster.run("kubectl", *shlex.split(line)[1:]).stdout
        for line in notes.splitlines()
        if " exec " in line
    )
    assert token.startswith("lh_default_")
    assert "default" in status
    async with Client(release.trial_url("nats")) as client:
        session = await client.open("kept", agent="scripted", policy=POLICY)
        await run_a_turn(client)
        # Confined by Landlock, in a pod with no privileges.
        secret = "/etc/longhaul/secrets/nats_url"
        assert (await release.run("worker-default", "cat", secret)).startswith("nats://")
        assert "Permission denied" in await shell(session, f"echo mine > file; cat {secret}")

    scaled = render("trial", {"pools": {"default": {"autoscaling": {"enabled": True}}}})
    [trigger] = of_kind(scaled, "ScaledObject")["worker-default"]["spec"]["triggers"]
    url = trigger["metadata"]["url"].replace(".agents.", f".{release.space.name}.")
    demand = json.loads(await release.run("gateway", "curl", "-fsS", url))
    assert demand[trigger["metadata"]["valueLocation"]] >= 1
    assert release.restarts() == 0

    for _, _, _, *scale in documented("scale deploy"):
        release.space.kubectl(*scale)
    await release.apply(settings={"hook_seconds": 61})

    await release.uninstall()
    await release.apply(operator={"replicas": 1})
    async with Client(release.trial_url("nats")) as client:
        session = await client.open("kept", agent="scripted", policy=POLICY)
        assert await shell(session, "cat file") == "mine\n"
    assert "no damage" in await release.run("operator", "longhaul", "verify")


async def test_a_trials_backup_goes_on_in_production_over_tls(release, servers, tmp_path):
    space, backup = release.space, tmp_path / "backup"
    await release.apply(operator={"replicas": 1})
    async with Client(release.trial_url("nats")) as client:
        await shell(await client.open("kept", agent="scripted", policy=POLICY), "echo mine > file")
    with backup.open("wb") as file:
        await release.run("operator", "longhaul", "backup", "-", stdout=file)
    await release.uninstall()

    release.move_to(servers, release.trial_secret("secret_keys"))
    space.secret("stranger", **{"ca.crt": Authority(tmp_path / "stranger").file.read_text()})
    distrusting = asyncio.create_task(release.apply(postgres={"tls": {"caSecret": "stranger"}}))
    logs = ["logs", "job/longhaul-migrate"]
    await asyncio.to_thread(
        until, lambda: "certificate verify failed" in space.kubectl(*logs, check=False).stdout
    )
    space.kubectl("patch", "job/longhaul-migrate", '--patch={"spec": {"activeDeadlineSeconds": 1}}')
    with pytest.raises(AssertionError, match="pre-install"):
        await distrusting
    assert not space.names("deployments")

    await release.apply(postgres={"tls": {"caSecret": "tls"}}, defaults={"replicas": 0})
    with backup.open("rb") as file:
        await release.run("operator", "longhaul", "restore", "-", stdin=file)
    await release.apply(defaults={"replicas": 1})
    async with servers.client() as client:
        session = await client.open("kept", agent="scripted", policy=POLICY)
        assert await shell(session, "cat file") == "mine\n"
        await run_a_turn(client)
    assert "no damage" in await release.run("operator", "longhaul", "verify")
    await release.uninstall()
