"""The Helm chart, checked against Kubernetes' schemas and run as processes."""

import asyncio
import copy
import json
import re
import tomllib

import httpx
import kubernetes_validate
import pytest
import yaml

from longhaul import Client, settings
from longhaul.runtime import worker
from longhaul.runtime.sandboxes import kubernetes
from longhaul.stack import nats_accounts
from longhaul_contracts.commands import ResourceLimits
from tests.infra.charts import CHART, Cluster, helm, of_kind, pods, render, selects
from tests.infra.containers import ROOT
from tests.infra.turn import run_a_turn
from tests.installation import eventually

# Operators define these, so Kubernetes has no schema for them.
CUSTOM = {"ScaledObject", "PodMonitor"}


@pytest.fixture(scope="module")
def full():
    return render("full")


@pytest.fixture(scope="module")
def trial():
    return render("trial")


def written(manifests):
    return of_kind(manifests, "ConfigMap")[None]["data"]["longhaul.toml"]


def variables(pod):
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}


def open_ports(policy, way="egress"):
    return {port["port"] for rule in policy["spec"][way] for port in rule["ports"]}


@pytest.mark.parametrize("example", ["trial", "full"])
def test_it_passes_helm_lint(example):
    done = helm("lint", "--strict", example=example)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("version", ["1.30", pytest.param("1.37", marks=pytest.mark.slow)])
def test_it_fits_the_schemas_of_kubernetes(full, trial, version):
    on_a_claim = copy.deepcopy(of_kind(trial, "Deployment")["payloads"])
    servers = (each for each in trial if each["kind"] in ("Secret", "StatefulSet"))
    for each in [*full, *servers, on_a_claim]:
        if each["kind"] not in CUSTOM:
            kubernetes_validate.validate(each, version, strict=True)
    on_a_claim["spec"]["template"]["spec"]["restartPolicies"] = "Always"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(on_a_claim, version, strict=True)


@pytest.mark.slow
async def test_its_pods_run_a_turn_and_tell_keda_the_demand(
    host, longhaul_servers, nats_url, postgres_url
):
    pool = {"autoscaling": {"enabled": True}, "slots": 3}
    values = {
        "pools": {"default": None, "big": pool},
        "tracing": {"endpoint": "http://collector:4318"},
    }
    secret = {"nats_url": nats_url, "worker_nats_url": longhaul_servers.worker_nats_url}
    secret |= {"postgres_url": postgres_url, "secret_keys": "k" * 32}
    host.swaps = {each: each for each in secret.values()}
    manifests = render(values=values)
    cluster = Cluster(host, manifests, {"longhaul": secret})
    spans = await host.collect("collector", 4318)
    await cluster.install()
    async with Client(nats_url) as client:
        await run_a_turn(client, pool="big")

    [trigger] = of_kind(manifests, "ScaledObject")["worker-big"]["spec"]["triggers"]
    metric = trigger["metadata"]
    assert metric["targetValue"] == "3"
    async with httpx.AsyncClient(trust_env=False) as http:

        async def demand():
            return (await http.get(cluster.url(metric["url"]))).json()[metric["valueLocation"]]

        assert await eventually(demand) == 1
    assert await asyncio.gather(*map(host.stop, host.processes)) == [0] * 7
    assert b"invoke_agent" in spans["/v1/traces"]


def test_the_values_in_its_page_render():
    examples = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/reference/kubernetes.md").read_text(), re.S
    )
    trial, model, install, pools = map(yaml.safe_load, examples)
    no_servers = {"existingSecret": "", "storage": {"existingClaim": ""}}
    assert "postgres" in pods(render(values=no_servers | trial | model))
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["poolDefaults"]
    assert model["poolDefaults"]["egress"][1:] == defaults["egress"]
    values = install | pools
    values["storage"]["existingClaim"] = ""
    assert "worker-android" in pods(render(values=values))


def test_settings_arrive_as_they_were_given(full, tmp_path, monkeypatch):
    odd = {"policy": {"deny": ['shell(echo "a\\b" $HOME <é>\n*)']}, "hook_seconds": 0.5}
    assert tomllib.loads(written(render(values={"settings": odd}))).items() >= odd.items()
    (tmp_path / "longhaul.toml").write_text(written(full))
    monkeypatch.chdir(tmp_path)
    loaded = settings.load()
    assert (loaded.stream_bytes, loaded.gateway.url) == (2**30, "https://longhaul.example.com")
    assert (loaded.pools["isolated"].memory_mb, loaded.pools["isolated"].gateway) == (4096, True)


def test_each_pod_mounts_only_its_own_secrets(full):
    def mounted(pod):
        sources = pod["spec"]["volumes"][0]["projected"]["sources"]
        found = {(each["secret"]["name"], each["secret"]["items"][0]["key"]) for each in sources}
        return {key if name == "longhaul" else name for name, key in found}

    bus = {"nats_url", "services.creds", "nats-ca", "nats-client"}
    database = {"postgres-ca", "postgres-client"}
    log = bus | database | {"pgbouncer"}
    workers = {"worker_nats_url", "worker.creds", "nats-ca", "nats-worker"}
    assert {name: mounted(pod) for name, pod in pods(full).items()} == {
        **dict.fromkeys(("binder", "journal", "operator"), log | {"secret_keys"}),
        **dict.fromkeys(("gateway", "payloads"), bus),
        **dict.fromkeys(("worker-android", "worker-default", "worker-isolated"), workers),
        **dict.fromkeys(("rpc", "workflows"), log),
        "migrate": database | {"postgres-owner"},
    }


def test_only_the_workflow_service_has_the_forges_secrets_and_it_reaches_them(full):
    for secret in ("forge-tokens", "github-app"):
        assert [name for name, pod in pods(full).items() if secret in str(pod)] == ["workflows"]
    assert 443 in open_ports(of_kind(full, "NetworkPolicy")["workflows"])
    [github, _] = settings.Settings(forges=tomllib.loads(written(full))["forges"]).forges
    assert github.app_id == "1234567"


def test_every_pod_is_confined_limited_and_given_time_to_drain(full):
    policies, budgets = of_kind(full, "NetworkPolicy"), of_kind(full, "PodDisruptionBudget")
    for name, pod in pods(full).items():
        spec, [container] = pod["spec"], pod["spec"]["containers"]
        assert spec["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"]
        assert spec["automountServiceAccountToken"] == (name == "worker-isolated")
        assert selects(policies[name]["spec"]["podSelector"]["matchLabels"], pod)
        if name not in ("migrate", "operator"):
            assert selects(budgets[name]["spec"]["selector"]["matchLabels"], pod)
        if name.startswith("worker-"):
            env = variables(pod)
            leaving = worker._HANDOVER_SECONDS + worker._GOODBYE_SECONDS
            assert (
                spec["terminationGracePeriodSeconds"] > int(env["LONGHAUL_DRAIN_SECONDS"]) + leaving
            )


def test_each_pool_has_its_own_image_volume_and_egress_and_no_way_to_postgres(full):
    policies, android = of_kind(full, "NetworkPolicy"), pods(full)["worker-android"]["spec"]
    assert android["containers"][0]["image"] == "registry.example.com/longhaul-android:35"
    assert android["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "android-work"}
    assert "0.0.0.0/0" not in json.dumps(policies["worker-android"])
    assert open_ports(policies["worker-default"]) == {53, 4222, 8070, 4318, 443}
    assert open_ports(policies["worker-default"], "ingress") == {8081}
    reaching = {name for name, each in policies.items() if 5432 in open_ports(each)}
    assert reaching == {"binder", "journal", "migrate", "operator", "rpc", "workflows"}


def test_a_sandbox_pod_falls_under_its_pools_policy_away_from_the_secrets(full):
    given = tomllib.loads(written(full))["pools"]["isolated"]["sandbox_options"]
    options = kubernetes.KubernetesOptions(**given)
    pod = kubernetes.manifest(options, "name", "label", [], ResourceLimits())
    policy = of_kind(full, "NetworkPolicy")["sandbox-isolated"]
    assert selects(policy["spec"]["podSelector"]["matchLabels"], pod)
    assert open_ports(policy) == {53, 443}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    for each in (policy, *of_kind(full, "Role").values(), *of_kind(full, "RoleBinding").values()):
        assert each["metadata"]["namespace"] == options.namespace == "longhaul-agents"


def test_a_trial_runs_composes_servers_with_the_accounts_of_any_other_installation(trial):
    compose = (ROOT / "docker-compose.yml").read_text()
    for name in ("nats", "postgres"):
        [container] = pods(trial)[name]["spec"]["containers"]
        assert re.search(rf"image: .*\b{re.escape(container['image'])}}}?$", compose, re.M)
    accounts = (CHART / "files/nats.conf").read_text().partition("\naccounts:")[2]
    expected = nats_accounts.accounts("NATS_PASSWORD", "NATS_WORKER_PASSWORD", {})
    assert json.loads(re.sub(r"\$(NATS_\w+)", r'"\1"', accounts)) == expected


def test_only_the_services_that_need_a_trials_postgres_reach_it(trial):
    policies, found = of_kind(trial, "NetworkPolicy"), pods(trial)

    def among(peers):
        selectors = [each["podSelector"]["matchLabels"] for each in peers]
        return {name for name, pod in found.items() if any(selects(e, pod) for e in selectors)}

    [rule] = policies["postgres"]["spec"]["ingress"]
    assert among(rule["from"]) == {"binder", "journal", "operator", "rpc", "workflows"}
    leads = {e["ports"][0]["port"]: e["to"] for e in policies["journal"]["spec"]["egress"]}
    assert (among(leads[4222]), among(leads[5432])) == ({"nats"}, {"postgres"})


def test_a_trial_may_be_given_its_keys_and_a_bucket():
    values = {"secrets": {"secretKeys": {"name": "old-keys"}}, "storage": {"url": "s3://bucket"}}
    manifests = render("trial", values)
    assert set(of_kind(manifests, "PersistentVolumeClaim")) == {"nats", "postgres"}
    assert "old-keys" in str(pods(manifests)["journal"])


def test_a_collector_that_takes_grpc_is_reached_on_its_port():
    manifests = render(values={"tracing": {"endpoint": "http://collector", "protocol": "grpc"}})
    assert variables(pods(manifests)["rpc"])["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc"
    assert open_ports(of_kind(manifests, "NetworkPolicy")["rpc"]) & {4317, 4318} == {4317}


def test_zero_false_and_empty_override_a_default_and_long_names_fit():
    pool = {"replicas": 0, "egress": [], "securityContext": {"readOnlyRootFilesystem": False}}
    values = {"pools": {"p" * 31: pool}, "networkPolicy": {"metricsFrom": []}}
    manifests, name = render(values=values, release="r" * 53), f"worker-{'p' * 31}"
    assert max(len(each["metadata"]["name"]) for each in manifests) <= 63
    assert of_kind(manifests, "Deployment")[name]["spec"]["replicas"] == 0
    [container] = pods(manifests)[name]["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"] is False
    policy = of_kind(manifests, "NetworkPolicy")[name]
    assert (open_ports(policy), policy["spec"]["ingress"]) == ({53, 4222, 8070}, [])


def pool(**values):
    return {"pools": {"default": values}}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"storage": {"existingClaim": ""}}, "storage.url"),
        ({"storage": {"url": "s3://both"}}, "exactly one"),
        ({"storage": {"existingClaim": "", "url": "/a/folder"}}, "storage/url"),
        ({"existingSecret": "", "secrets": {"postgresUrl": {"name": "db"}}}, "secrets.natsUrl"),
        ({"existingSecret": "", "nats": {"tls": {"caSecret": "ca"}}}, "nats.tls.caSecret"),
        ({"existingSecret": "", "nats": {"streamReplicas": 3}}, "nats.streamReplicas"),
        ({"existingSecret": "", "secrets": {"natsUrl": {"key": "url"}}}, "secrets.natsUrl.key"),
        ({"secrets": {"natsCredentials": {"name": "nats"}}}, "secrets.natsCredentials.key"),
        ({"workerImage": {"repository": ""}}, "workerImage.repository"),
        ({"gateway": {"ingress": {"enabled": True}}}, "gateway.ingress.host"),
        ({"settings": {"postgresUrl": "postgresql://"}}, "secrets.postgresUrl"),
        ({"pools": {"Big_Pool": {}}}, "Big_Pool"),
        (pool(replica=3), "replica"),
        (pool(slots=0), "slots"),
        (pool(sandbox="kubernetes"), "sandboxOptions.namespace"),
        (pool(workspace={"type": "claim"}), "workspace.existingClaim"),
        (pool(autoscaling={"minReplicas": 11}), "minReplicas"),
        (pool(settings={"dedicated": True}), "dedicated"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    done = helm("template", "longhaul", values=values)
    assert done.returncode
    assert named in done.stderr


def test_a_pools_proxy_is_not_asked_for_the_clusters_own_services():
    given = {"HTTP_PROXY": "http://proxy.example:3128", "NO_PROXY": "git.example"}
    rendered = pods(render(values={"poolDefaults": {"env": given}}))
    worker, journal = variables(rendered["worker-default"]), variables(rendered["journal"])
    assert worker["no_proxy"] == worker["NO_PROXY"]
    assert worker["NO_PROXY"].split(",")[:2] == ["git.example", ".svc"]
    assert "NO_PROXY" not in journal
