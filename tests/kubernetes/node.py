"""A cluster's one node: a real kubelet on containerd, with kube-proxy, CoreDNS and local volumes.

It enforces no network policy, which takes a network plugin that neither Debian nor conda-forge has.
"""

import contextlib
import hashlib
import io
import json
import platform
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.kubernetes.cluster import control_plane, manifest, program
from tests.kubernetes.machine import NODE, PATH, PODS, until

PAUSE = "localhost/pause:test"
PLUGINS = Path("/usr/lib/cni")
PACKAGES = "catatonit containerd containernetworking-plugins iproute2 iptables runc"
# No claim gives its volume back.
VOLUMES = 40

_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
# No pod is safer from the kernel's OOM killer than the tests are.
restrict_oom_score_adj = true
# A profile would be loaded into the host's kernel.
disable_apparmor = true
cni = {{bin_dir = "{PLUGINS}", conf_dir = "/run/cni"}}
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "isDefaultGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": PODS, "gateway": NODE},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "volumePluginDir": "/var/lib/volume-plugins",
    # The disk and the memory are the host's, and not the kubelet's to free.
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "failSwapOn": False,
    # It stops where it finds other kernel settings than it wants, and changes none.
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
}
_COREFILE = """
. {{
    bind {node}
    kubernetes cluster.local {{
        kubeconfig {kubeconfig} test
    }}
}}
"""


@contextlib.contextmanager
def with_a_node(archive):
    """The node has the images in `archive`, and can get no others."""
    needed = ("catatonit", "containerd", "iptables", "runc", PLUGINS / "bridge")
    if not all(shutil.which(each, path=PATH) for each in needed):
        pytest.fail(f"A node needs Debian's packages {PACKAGES}.", pytrace=False)
    program("coredns")
    with control_plane() as cluster:
        folder = cluster.machine.folder
        host, config = cluster.machine, f"--kubeconfig={cluster.kubeconfig}"
        (folder / "root/run/cni").mkdir()
        (folder / "root/run/cni/pods.conf").write_text(json.dumps(_NETWORK))
        (folder / "containerd.toml").write_text(_CONTAINERD)
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        (folder / "Corefile").write_text(_COREFILE.format(node=NODE, kubeconfig=cluster.kubeconfig))

        host.start("containerd", "containerd", "--config=containerd.toml")
        until(lambda: not host.run("ctr", "version").returncode)
        for images in (_pause_image(folder), archive):
            done = host.run("ctr", "--namespace=k8s.io", "images", "import", images)
            assert not done.returncode, done.stderr
        host.start(
            "kubelet", program("kubelet"), config, "--config=kubelet.json", f"--node-ip={NODE}"
        )
        alone = "--leader-elect=false", "--secure-port=0"
        host.start("scheduler", program("kube-scheduler"), config, *alone)
        # The size of the table of connections is the host's.
        proxy = f"--cluster-cidr={PODS}", "--conntrack-max-per-core=0", "--oom-score-adj=0"
        host.start("proxy", program("kube-proxy"), config, *proxy)
        host.start("coredns", program("coredns"))
        cluster.create(*_storage(folder))
        until(lambda: " Ready " in cluster.run("kubectl", "get", "nodes").stdout)
        yield cluster


def _storage(folder):
    """A default class, whose volumes are root's empty folders."""
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    yield manifest(
        "StorageClass",
        "local",
        "storage.k8s.io/v1",
        metadata={"name": "local", "annotations": default},
        provisioner="kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer",
    )
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    for number in range(VOLUMES):
        (path := folder / f"volumes/{number}").mkdir(parents=True)
        spec = {"storageClassName": "local", "local": {"path": str(path)}}
        spec |= {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
        yield manifest("PersistentVolume", f"local-{number}", spec=spec)


def _pause_image(folder):
    """What holds a pod's namespaces, and reaps its orphans."""

    def archive(files):
        with tarfile.open(fileobj=(made := io.BytesIO()), mode="w") as tar:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(data), 0o755
                tar.addfile(entry, io.BytesIO(data))
        return made.getvalue()

    layer = archive({"pause": Path(shutil.which("catatonit", path=PATH)).read_bytes()})
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Entrypoint": ["/pause", "-P"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]}]
    files = {
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(index).encode(),
    }
    (folder / "pause.tar").write_bytes(archive(files | {"layer.tar": layer}))
    return folder / "pause.tar"
