"""A real control plane from conda-forge, and `kubectl` and `helm` as its administrator."""

import contextlib
import json
import secrets
import subprocess

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.infra.charts import CHART
from tests.kubernetes.machine import NODE, PATH, SERVICES, machine, until
from tests.programs import conda_program

SERVER = f"https://{NODE}:6443"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


def program(name):
    packages = {"etcd": "etcd", "coredns": "coredns", "helm": "kubernetes-helm"}
    packages["kubectl"] = "kubernetes-client 1.34.*"
    return conda_program(packages.get(name, "kubernetes-server 1.34.*"), name)


def manifest(kind, name, api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}


class Cluster:
    def __init__(self, machine, token):
        self.machine = machine
        self.authority = machine.folder / "certificates/apiserver.crt"
        self.kubeconfig = self.kubeconfig_for("admin", token)

    def kubeconfig_for(self, name, token):
        cluster = {"server": SERVER, "certificate-authority": str(self.authority)}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config["clusters"] = [{"name": "test", "cluster": cluster}]
        config["users"] = [{"name": name, "user": {"token": token}}]
        config["contexts"] = [{"name": "test", "context": {"cluster": "test", "user": name}}]
        (path := self.machine.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return path

    def run(self, name, *arguments, given=None, check=True, **streams):
        env = {"PATH": PATH, "HOME": self.machine.folder, "KUBECONFIG": self.kubeconfig}
        text = None if given is None else json.dumps(given)
        argv = [program(name), *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        done = subprocess.run(argv, env=env, input=text, text=True, **streams)
        assert not (check and done.returncode), f"{done.stdout}{done.stderr}"
        return done

    def create(self, *manifests):
        self.run("kubectl", "create", "-f", "-", given=manifest("List", "", items=manifests))

    def namespace(self):
        """A new one, which enforces the Pod Security level `restricted`."""
        name = f"test-{secrets.token_hex(4)}"
        self.create(manifest("Namespace", name, metadata={"name": name, "labels": RESTRICTED}))
        until(lambda: Namespace(self, name).get("serviceaccounts"))
        return Namespace(self, name)


class Namespace:
    """Its release is `longhaul`."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def kubectl(self, *arguments, **options):
        return self.cluster.run("kubectl", f"--namespace={self.name}", *arguments, **options)

    def helm(self, verb, *arguments, values=None, chart=CHART, check=True):
        argv = [verb, "longhaul", f"--namespace={self.name}", *arguments]
        argv += [] if values is None else [chart, "--values=-"]
        done = self.cluster.run("helm", *argv, given=values, check=check)
        # It is how the API server says that a workload's pods would be refused.
        assert "PodSecurity" not in done.stderr or not check, done.stderr
        return done

    def get(self, kinds, *arguments):
        return json.loads(self.kubectl("get", kinds, *arguments, "--output=json").stdout)["items"]

    def names(self, kinds):
        return set(self.kubectl("get", kinds, "--output=name").stdout.split())

    def kubeconfig_of(self, account):
        token = self.kubectl("create", "token", account).stdout.strip()
        return self.cluster.kubeconfig_for(account, token)

    def describe(self):
        """For the report of a test that failed."""
        logs = ["logs", "--selector=app.kubernetes.io/name", "--prefix", "--tail=15"]
        asked = ["get", "pods"], ["get", "events", "--field-selector=type=Warning"], logs
        return "\n".join(self.kubectl(*each, check=False).stdout for each in asked)

    def secret(self, name, **values):
        self.kubectl("create", "-f", "-", given=manifest("Secret", name, stringData=values))


def component(each):
    return each["metadata"]["labels"]["app.kubernetes.io/component"]


@contextlib.contextmanager
def control_plane():
    """etcd, the API server and the controller manager. Pods are admitted, and stay pending."""
    for name in ("etcd", "kube-apiserver", "kubectl", "helm"):
        program(name)  # While there is a network to fetch it from.
    token, key = secrets.token_hex(16), ec.generate_private_key(ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    with machine() as host:
        (host.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        pem = key.private_bytes(*form, serialization.NoEncryption())
        (host.folder / "accounts.key").write_bytes(pem)
        cluster = Cluster(host, token)
        host.start("etcd", program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync")
        host.start(
            "apiserver",
            program("kube-apiserver"),
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE}",
            f"--service-cluster-ip-range={SERVICES}",
            "--cert-dir=certificates",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        )
        until(lambda: not cluster.run("kubectl", "get", "--raw=/readyz", check=False).returncode)
        host.start(
            "controller-manager",
            program("kube-controller-manager"),
            f"--kubeconfig={cluster.kubeconfig}",
            f"--root-ca-file={cluster.authority}",
            "--service-account-private-key-file=accounts.key",
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
        )
        yield cluster
