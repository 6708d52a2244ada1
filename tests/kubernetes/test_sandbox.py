"""The `kubernetes` sandbox on a real node, with the chart's role, under the level `restricted`."""

import asyncio
import os

import pytest

from longhaul import Client
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.subjects import SessionKey
from tests.chaos.load import POLICY
from tests.kubernetes.cluster import program
from tests.kubernetes.machine import until
from tests.kubernetes.releases import Release, documented, shell
from tests.runtime.sandboxes.far import Far, kill_a_worker
from tests.runtime.sandboxes.remote_cases import Cases, check_memory_limit

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def agents(node):
    return node.namespace()


def pool(agents):
    never = {"spec": {"containers": [{"name": "agent", "imagePullPolicy": "Never"}]}}
    return {"sandbox": "kubernetes", "sandboxOptions": {"namespace": agents.name, "pod": never}}


def phases(agents):
    return [each["status"]["phase"] for each in agents.get("pods")]


@pytest.fixture(scope="class")
def account(node, images, agents):
    """The kubeconfig of a pool's workers."""
    space = (release := Release(node.namespace(), images[1])).space
    space.secret("unused")
    values = {"defaults": {"replicas": 0}, "pools": {"default": pool(agents)}}
    values |= {"existingSecret": "unused", "storage": {"existingClaim": "unused"}}
    space.helm("install", "--no-hooks", values=release.values | values)
    yield space.kubeconfig_of("longhaul-worker-default")
    space.helm("uninstall")


class TestFromThisProcess(Cases):
    @pytest.fixture
    def far(self, account, images, agents, tmp_path, monkeypatch):
        monkeypatch.setenv("KUBECONFIG", str(account))
        monkeypatch.setenv("KUBECACHEDIR", str(account.with_suffix(".cache")))
        monkeypatch.setenv("PATH", f"{program('kubectl').parent}:{os.environ['PATH']}")
        options = pool(agents)["sandboxOptions"] | {"image": images[1]["services"]}
        yield Far("kubernetes", options, tmp_path)
        until(lambda: not phases(agents))

    async def test_the_pod_has_no_token_and_is_not_root(self, far):
        async with far.open() as sandbox:
            await far.sh(sandbox, "test ! -e /var/run/secrets/kubernetes.io; test $(id -u) != 0")

    async def test_a_memory_limit_is_enforced_and_changed_in_place(self, far):
        await check_memory_limit(far, cpus=1)

    async def test_a_limit_that_the_node_has_no_room_for_is_an_error(self, far):
        async with far.open(limits=ResourceLimits(memory_mb=128, cpus=0.5)) as sandbox:
            with pytest.raises(Exception, match="Infeasible"):
                await sandbox.limit(ResourceLimits(memory_mb=128, cpus=os.cpu_count() + 1))

    async def test_a_missing_image_is_an_error_with_its_cause(self, far):
        missing = {"image": "localhost/missing:1", "start_seconds": 20}
        assert "ErrImageNeverPull" in await far.refusal(missing)

    async def test_a_killed_workers_pod_ends_and_any_session_clears_it_away(self, far, agents):
        await kill_a_worker(far)
        until(lambda: phases(agents) == ["Succeeded"])
        async with far.open(generation=2, session=SessionKey.of("default", "another")):
            until(lambda: phases(agents) == ["Running"])


async def test_the_charts_worker_runs_claude_code_in_a_pod_and_moves_it_in_an_upgrade(
    node, images, release, agents
):
    [(_, _, _, *run)] = documented("run model")
    run = [f"--image={images[1]['services']}" if "--image" in each else each for each in run]
    node.run("kubectl", *run)
    env = {"ANTHROPIC_BASE_URL": "http://model.default:8090", "ANTHROPIC_API_KEY": "made-up"}
    await release.apply(pools={"default": pool(agents) | {"env": env}})
    async with Client(release.trial_url("nats")) as client:
        session = await client.open("one", agent="claude", policy=POLICY)
        first = await shell(session, "hostname | tee file")
        assert agents.names("pods") == {f"pod/{first.strip()}"}

        await release.apply(settings={"hook_seconds": 61})
        await asyncio.to_thread(until, lambda: not phases(agents))
        earlier, later = (await shell(session, "cat file; hostname")).split()
        assert earlier == first.strip() != later
    await release.uninstall()
    # The workers may lose their role before they have deleted it.
    until(lambda: set(phases(agents)) <= {"Succeeded"})
