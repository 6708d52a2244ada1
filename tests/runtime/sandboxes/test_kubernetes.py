"""The Kubernetes sandbox, against a stand-in for kubectl. tests/kubernetes has a real cluster."""

import json
from datetime import UTC, datetime

import pytest

from longhaul.extensions.agents import AgentError
from longhaul_contracts.commands import ResourceLimits
from tests.installation import eventually
from tests.runtime.sandboxes.far import PYTHON, Far, StandIn, is_gone, kill_a_worker
from tests.runtime.sandboxes.freezing import check_freezing


@pytest.fixture
def kubectl(tmp_path, monkeypatch):
    return StandIn("kubectl", tmp_path, monkeypatch)


@pytest.fixture
def far(kubectl):
    options = {"image": "agents:1", "context": "test", "namespace": "agents", "python": PYTHON}
    return Far("kubernetes", options, kubectl.covered)


def report(kubectl, **status):
    (kubectl.folder / "status.json").write_text(json.dumps({"status": status}))


def has_ended(kubectl):
    return is_gone(int((kubectl.folder / "pod.pid").read_text()))


async def test_the_pod_is_confined_takes_overrides_and_is_deleted(far, kubectl):
    mount = {"name": "cache", "mountPath": "/cache"}
    spec = {
        "runtimeClassName": "gvisor",
        "securityContext": {"runAsUser": 2000, "runAsGroup": None},
        "containers": [{"name": "agent", "volumeMounts": [mount]}],
    }
    fields = {"limits": ResourceLimits(memory_mb=256), "env": {"KEY": "walrus"}, "generation": 2}
    async with far.open({"pod": {"spec": spec}}, **fields) as sandbox:
        assert await far.sh(sandbox, 'echo "$KEY" | tee file') == (far.work / "file").read_text()
        assert not has_ended(kubectl)
    pod = json.loads(text := (kubectl.folder / "pod.json").read_text())
    spec, [container] = pod["spec"], pod["spec"]["containers"]
    assert "walrus" not in text + (kubectl.folder / "calls").read_text()
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert (spec["restartPolicy"], spec["runtimeClassName"]) == ("Never", "gvisor")
    seccomp = {"seccompProfile": {"type": "RuntimeDefault"}}
    assert spec["securityContext"] == {"runAsNonRoot": True, "runAsUser": 2000, **seccomp}
    assert container["securityContext"]["allowPrivilegeEscalation"] is False
    assert container["resources"] == {
        "limits": {"memory": "256Mi"},
        "requests": {"memory": "256Mi"},
    }
    paths = [each["mountPath"] for each in container["volumeMounts"]]
    assert paths == [str(far.home.parent), str(far.work.parent), "/cache"]
    [listing], [own] = kubectl.calls("get"), kubectl.calls("delete")
    assert "--selector=longhaul/session" in listing
    assert "longhaul/session" in pod["metadata"]["labels"]
    assert (own[:2], own[-1]) == (["--context=test", "--namespace=agents"], pod["metadata"]["name"])


async def test_ended_pods_are_cleared_away_but_not_one_that_has_just_failed(far, kubectl):
    now = f"{datetime.now(UTC):%FT%TZ}"
    ended = f"new Failed {now}\n" * 100 + f"done Succeeded {now}\n"
    ended += "old Failed 2020-01-01T00:00:00Z\nlive Running 2020-01-01T00:00:00Z\n"
    (kubectl.folder / "ended").write_text(ended)
    async with far.open(generation=2):
        [cleared] = kubectl.calls("delete")
    assert cleared[-3:] == ["--ignore-not-found", "done", "old"]


async def test_the_pods_command_ends_by_itself_with_a_killed_worker(far, kubectl):
    daemon = await kill_a_worker(far)
    await eventually(lambda: is_gone(daemon) and has_ended(kubectl))
    assert kubectl.calls("delete") == []


async def test_a_resize_counts_only_once_the_node_has_made_it(far, kubectl):
    async with far.open(limits=ResourceLimits(memory_mb=256, cpus=0.5)) as sandbox:
        resources = {"limits": {"memory": "1Gi", "cpu": "2"}}
        report(kubectl, containerStatuses=[{"name": "agent", "state": {}, "resources": resources}])
        await sandbox.limit(ResourceLimits(memory_mb=1024, cpus=2))
        *_, subresource, patch = kubectl.calls("patch")[0]
        [container] = json.loads(patch.removeprefix("--patch="))["spec"]["containers"]
        assert subresource == "--subresource=resize"
        assert container["resources"]["limits"] == {"memory": "1024Mi", "cpu": "2000m"}
        report(kubectl, conditions=[{"reason": "Infeasible", "message": "The node is too small"}])
        with pytest.raises(AgentError, match="The node is too small"):
            await sandbox.limit(ResourceLimits(memory_mb=4096, cpus=2))


async def test_a_pod_that_cannot_be_had_is_an_error_with_its_cause(far, kubectl):
    assert "(cluster: " in await far.refusal({"cluster": "a"})
    kubectl.refuse("wait", "timed out waiting for the condition")
    report(kubectl, containerStatuses=[{"state": {"waiting": {"reason": "ImagePullBackOff"}}}])
    assert "ImagePullBackOff" in await far.refusal({"start_seconds": 0.1})
    assert len(kubectl.calls("delete")) == 1
    await eventually(lambda: has_ended(kubectl))
    kubectl.refuse("create", "The connection to the server was refused")
    assert "server was refused" in await far.refusal()


async def test_a_deadline_freezes_the_tree_a_later_one_thaws_it_and_a_fence_kills_it(far):
    async with far.open() as sandbox:
        await check_freezing(sandbox, far.deadline, far.work)
