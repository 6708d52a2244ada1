"""`helm upgrade` on a real node, while sessions run turn after turn."""

import pytest

from longhaul import Client
from tests.chaos import checker, evidence
from tests.chaos.cluster import SECRET_KEY
from tests.chaos.load import POLICY, SESSIONS, under_load
from tests.infra.charts import CHART
from tests.infra.containers import ROOT
from tests.kubernetes.cluster import component
from tests.kubernetes.releases import shell

pytestmark = pytest.mark.timeout(1800)


def pods(release):
    return {component(each): each["metadata"]["uid"] for each in release.space.get("pods")}


async def upgrade_under_load(release, client, postgres_url, late=None, **values):
    """Checks that no turn fails, no call is repeated and no file is lost."""
    async with client:
        async with under_load(client, [release.gateway], "effects") as load:
            await release.upgrade(late, **values)
            await load.moves_on()
        await evidence.read_postgres(postgres_url, history := checker.History())
        effects = {}
        for name in load.turns:
            session = await client.open(name, agent="scripted", policy=POLICY)
            effects[name] = (await shell(session, "cut -d' ' -f1,2 effects")).splitlines()

    assert len(checker.of(load.check(history), "supervisor.runtime.detached")) >= SESSIONS
    for name, lines in effects.items():
        marks = (f"{name}-{turn}-{call}" for turn in range(load.turns[name]) for call in "ab")
        assert lines == [f"{mark} {phase}" for mark in marks for phase in ("began", "ended")]
    assert release.restarts() == 0
    assert "no damage" in await release.run("operator", "longhaul", "verify")


async def test_a_new_setting_replaces_every_pod_but_a_trials_servers(release):
    await release.apply(operator={"replicas": 1})
    before, client = pods(release), Client(release.trial_url("nats"))
    await upgrade_under_load(
        release, client, release.trial_url("postgres"), settings={"hook_seconds": 61}
    )
    assert dict(pods(release).items() & before.items()).keys() == {"nats", "postgres"}


@pytest.mark.parametrize("late", [None, "journal", "payloads", "worker-default"])
async def test_the_last_release_becomes_this_one_in_any_order(release, servers, released, late):
    # Its workers have rights that this release's lack.
    servers.urls["worker_nats_url"] = servers.urls["nats_url"]
    release.move_to(servers, SECRET_KEY)
    # As by default, so that both releases of a service answer at once.
    release.values["defaults"]["replicas"] = 2
    new = {each: release.values[each] for each in ("image", "workerImage")}
    old = dict.fromkeys(new, release.image("released"))
    await release.apply(released / CHART.relative_to(ROOT), **old, operator={"replicas": 1})
    await upgrade_under_load(release, servers.client(), servers.postgres_url, late, **new)
