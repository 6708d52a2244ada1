"""The chart on a real control plane with no node: what is admitted, kept, refused and allowed."""

import base64
import json
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from longhaul.runtime.sandboxes import kubernetes
from longhaul_contracts.commands import ResourceLimits
from tests.infra.charts import CHART
from tests.infra.containers import ROOT
from tests.kubernetes.cluster import component, control_plane, manifest
from tests.kubernetes.machine import until

SERVICES = ["binder", "gateway", "journal", "payloads", "rpc", "workflows"]
EVERYTHING = "all,configmaps,secrets,pvc,networkpolicies,pdb,ingresses,roles,rolebindings,sa"
CLAIMS = {f"persistentvolumeclaim/longhaul-{each}" for each in ("nats", "payloads", "postgres")}


@pytest.fixture(scope="module")
def cluster():
    with control_plane() as cluster:
        yield cluster


@pytest.fixture
def space(cluster):
    return cluster.namespace()


def example(name, chart=CHART):
    return yaml.safe_load((chart / f"ci/{name}-values.yaml").read_text())


def production(agents, chart=CHART):
    """Every feature but those of operators and runtimes that this cluster lacks."""
    values = example("full", chart)
    del values["podMonitor"], values["pools"]["isolated"]["sandboxOptions"]["pod"]
    for pool in values["pools"].values():
        pool.pop("autoscaling", None)
    values["pools"]["isolated"]["sandboxOptions"]["namespace"] = agents.name
    return values


def with_migration(space, *arguments, exit_code=0, **options):
    """Runs helm, and reports the end of the migration's pod, as its node would."""
    with ThreadPoolExecutor(1) as thread:
        helm = thread.submit(space.helm, *arguments, "--timeout=2m", **options)
        waiting = ["--selector=job-name=longhaul-migrate", "--field-selector=status.phase=Pending"]
        found = until(lambda: space.get("pods", *waiting) or helm.done())
        assert found is not True, helm.result().stderr
        container = {"name": "longhaul", "state": {"terminated": {"exitCode": exit_code}}}
        status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [container]}
        patch = ["--subresource=status", f"--patch={json.dumps({'status': status})}"]
        space.kubectl("patch", "pod", found[0]["metadata"]["name"], *patch)
        return helm.result()


def admits(space, *components):
    until(lambda: {component(each) for each in space.get("pods")} == set(components))


def generations(space, kinds="deployments"):
    return {component(each): each["metadata"]["generation"] for each in space.get(kinds)}


def secrets_of(space):
    [found] = space.get("secrets", "--selector=app.kubernetes.io/component=trial")
    return {key: base64.b64decode(value).decode() for key, value in found["data"].items()}


def test_the_namespace_refuses_a_pod_that_is_not_restricted(space):
    values = example("trial") | {"services": {"rpc": {"podSecurityContext": {"runAsUser": 0}}}}
    assert "PodSecurity" in space.helm("install", values=values, check=False).stderr
    until(lambda: "violates PodSecurity" in space.kubectl("get", "events").stdout)
    admits(space, *(set(SERVICES) - {"rpc"}), "worker-default", "nats", "postgres")


def test_a_trial_keeps_its_secrets_and_volumes_until_they_are_deleted_by_name(space):
    empty = space.names(EVERYTHING)
    notes = space.helm("install", values=example("trial") | {"operator": {"replicas": 1}}).stdout
    admits(space, *SERVICES, "worker-default", "operator", "nats", "postgres")
    secrets = secrets_of(space)
    assert len(set(secrets.values())) == len(secrets)
    claims = {each["metadata"]["uid"] for each in space.get("pvc")}

    space.helm("upgrade", values=example("trial") | {"settings": {"log_level": "debug"}})
    assert set(generations(space).values()) == {2}
    assert generations(space, "statefulsets") == {"nats": 1, "postgres": 1}
    space.helm("rollback", "1")
    assert secrets_of(space) == secrets

    assert "longhaul-postgres" in space.helm("uninstall").stdout
    until(lambda: space.names(EVERYTHING) == empty | CLAIMS | {"secret/longhaul-trial"})
    space.helm("install", values=example("trial"))
    assert secrets_of(space) == secrets
    assert {each["metadata"]["uid"] for each in space.get("pvc")} == claims

    space.helm("uninstall")
    [delete] = [each.split()[1:] for each in notes.splitlines() if " delete pvc" in each]
    space.cluster.run("kubectl", *delete)
    until(lambda: space.names(EVERYTHING) == empty)
    space.helm("install", values=example("trial"))
    assert not set(secrets_of(space).values()) & set(secrets.values())
    space.helm("uninstall")


def test_a_trials_secrets_are_never_made_again_for_a_database_that_exists(space):
    space.helm("install", values=example("trial"))
    secrets = secrets_of(space)
    only = "--show-only=templates/trial-data.yaml"
    [secret, *_] = yaml.safe_load_all(space.helm("template", only, values=example("trial")).stdout)
    assert "immutable" in space.kubectl("apply", "-f", "-", given=secret, check=False).stderr
    assert secrets_of(space) == secrets

    space.kubectl("delete", "secret", "longhaul-trial")
    refused = space.helm("upgrade", values=example("trial"), check=False)
    assert "Put the Secret back" in refused.stderr
    space.helm("uninstall")


def test_production_installs_upgrades_and_leaves_nothing_behind(cluster, space):
    agents = cluster.namespace()
    empty = space.names(EVERYTHING), agents.names(EVERYTHING)
    values = production(agents) | {"operator": {"replicas": 1}}
    with_migration(space, "install", values=values)
    admits(space, *SERVICES, "operator", "worker-android", "worker-default", "worker-isolated")
    assert not space.names("statefulsets")

    values["settings"]["log_level"] = "debug"
    failed = with_migration(space, "upgrade", values=values, exit_code=78, check=False)
    assert failed.returncode
    [job] = space.get("jobs")
    assert {each["reason"] for each in job["status"]["conditions"]} == {"PodFailurePolicy"}
    forgetful = space.helm("upgrade", values=example("trial"), check=False)
    assert "Give existingSecret again" in forgetful.stderr
    assert set(generations(space).values()) == {1}

    with_migration(space, "upgrade", values=values)
    assert set(generations(space).values()) == {2}
    space.helm("uninstall")
    until(lambda: (space.names(EVERYTHING), agents.names(EVERYTHING)) == empty)


def test_the_last_releases_chart_upgrades_with_the_values_that_it_had(cluster, space, released):
    chart = released / CHART.relative_to(ROOT)
    values = production(cluster.namespace(), chart)
    with_migration(space, "install", values=values, chart=chart)
    # With the old chart's defaults too, in place of this one's.
    with_migration(space, "upgrade", "--reuse-values", values={})
    assert "workflows" in generations(space)
    with_migration(space, "upgrade", values=values)
    admits(space, *SERVICES, "worker-android", "worker-default", "worker-isolated")
    assert not space.names("statefulsets")
    space.helm("uninstall")


def test_a_pools_workers_may_run_restricted_pods_in_their_namespace_and_do_no_more(cluster, space):
    agents = cluster.namespace()
    isolated = {"sandbox": "kubernetes", "sandboxOptions": {"namespace": agents.name}}
    values = example("trial") | {"defaults": {"replicas": 0}, "pools": {"isolated": isolated}}
    space.helm("install", values=values)
    [settings] = space.get("configmaps", "--field-selector=metadata.name=longhaul")
    given = tomllib.loads(settings["data"]["longhaul.toml"])["pools"]["isolated"]["sandbox_options"]

    def as_(account):
        config = f"--kubeconfig={space.kubeconfig_of(f'longhaul-{account}')}"
        return lambda where, *argv, **more: where.kubectl(config, *argv, check=False, **more)

    def pod(**overrides):
        options = kubernetes.KubernetesOptions(**given | overrides)
        limits = ResourceLimits(memory_mb=256, cpus=0.5)
        return kubernetes.manifest(options, "session", "label", [Path("/work")], limits)

    worker, create = as_("worker-isolated"), ["create", "-f", "-"]
    assert worker(agents, *create, given=pod()).stderr == ""
    resize = json.dumps(kubernetes._sized(ResourceLimits(memory_mb=512, cpus=1)))
    for argv in (["get", "pods"], ["patch", "pod/session", "--subresource=resize", "-p", resize]):
        assert worker(agents, *argv).stderr == ""
    # Past the authoriser, it lacks only a node.
    assert "does not have a host" in worker(agents, "exec", "session", "--", "true").stderr

    on_the_host = pod(pod={"spec": {"hostNetwork": True}})
    assert "violates PodSecurity" in worker(agents, *create, given=on_the_host).stderr
    for refused in (
        worker(space, *create, given=pod()),
        worker(space, "get", "secrets"),
        worker(space, "exec", "longhaul-postgres-0", "--", "true"),
        worker(agents, "get", "secrets"),
        worker(agents, "logs", "session"),
        worker(agents, "label", "pod/session", "app.kubernetes.io/component-"),
        worker(agents, "delete", "networkpolicy", "longhaul-sandbox-isolated"),
        worker(agents, "create", "token", "default"),
        worker(agents, *create, given=manifest("ConfigMap", "any")),
        worker(agents, "get", "nodes"),
        as_("worker-default")(agents, *create, given=pod()),
        as_("journal")(agents, "get", "pods"),
    ):
        assert " cannot " in refused.stderr, refused.args
    assert worker(agents, "delete", "pod/session").stderr == ""
    space.helm("uninstall")
