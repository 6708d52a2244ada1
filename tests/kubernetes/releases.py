"""A release of the chart on the node, and the ways in which a product reaches it."""

import asyncio
import base64
import ipaddress
import itertools
import json
import shlex
from urllib.parse import urlsplit

from longhaul.runtime.sandboxes.kubernetes import _merged
from tests.infra.charts import CHART
from tests.infra.containers import ROOT
from tests.kubernetes.cluster import manifest
from tests.kubernetes.machine import SERVICES, until

# The API server gives out higher ones first.
_FRONTS = itertools.cycle(str(ipaddress.ip_network(SERVICES)[each]) for each in range(2, 16))
# So that the pods of a rolling upgrade fit on two cores.
_SMALL = {"requests": {"cpu": "10m", "memory": "64Mi"}}


def documented(words):
    """The commands that have them on the chart's page. Each begins `kubectl -n longhaul`."""
    lines = (ROOT / "docs/reference/kubernetes.md").read_text().splitlines()
    return [shlex.split(each) for each in lines if each.startswith("kubectl") and words in each]


async def shell(session, command):
    turn = await session.prompt(json.dumps([{"shell": command}]))
    assert (await turn.result()).status == "completed"
    events = [e async for e in session.history() if e.payload.type == "agent.tool.completed"]
    return events[-1].payload.output


class Release:
    def __init__(self, space, images):
        self.space, self._images = space, images
        # In place of an ingress: the tests' own process cannot resolve the cluster's names.
        self.gateway = f"{next(_FRONTS)}:8060"
        spec = {"clusterIP": self.gateway.partition(":")[0], "ports": [{"port": 8060}]}
        spec["selector"] = {"app.kubernetes.io/component": "gateway"}
        space.kubectl("create", "-f", "-", given=manifest("Service", "front", spec=spec))
        self.values = {
            "image": self.image("services"),
            "workerImage": self.image("worker"),
            "trial": {each: {"image": self.image(each)} for each in ("nats", "postgres")},
            "gateway": {"url": f"http://{self.gateway}"},
            "defaults": {"replicas": 1, "resources": _SMALL},
            "poolDefaults": {"resources": _SMALL},
        }

    def image(self, use):
        repository, _, tag = self._images[use].rpartition(":")
        return {"repository": repository, "tag": tag, "pullPolicy": "Never"}

    def move_to(self, servers, secret_keys):
        """From the next `apply` on, it is no trial."""
        self.space.secret("longhaul", **servers.urls, secret_keys=secret_keys)
        files = zip(("ca.crt", "tls.crt", "tls.key"), servers.certificate, strict=True)
        self.space.secret("tls", **{key: file.read_text() for key, file in files})
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = manifest("PersistentVolumeClaim", "store", spec=spec)
        self.space.kubectl("create", "-f", "-", given=claim)
        tls = {"caSecret": "tls", "clientSecret": "tls"}
        del self.values["trial"]
        self.values |= {"existingSecret": "longhaul", "storage": {"existingClaim": "store"}}
        self.values["nats"] = {"tls": tls | {"workerClientSecret": "tls"}}
        self.values["postgres"] = {"tls": tls}

    async def apply(self, chart=CHART, **values):
        """Installs or upgrades, with these over the earlier values. Gives what Helm printed."""
        self.values = _merged(self.values, values)
        argv = ["upgrade", "--install", "--wait", "--timeout=10m"]
        done = await asyncio.to_thread(self.space.helm, *argv, values=self.values, chart=chart)
        await asyncio.to_thread(until, self._none_is_leaving)
        return done.stdout

    async def upgrade(self, late, **values):
        """A component that is `late` keeps its old pods until every other has been replaced."""
        if late:
            await asyncio.to_thread(
                self._upgrade_around, f"deployment.apps/longhaul-{late}", values
            )
        await self.apply(**values)

    def _upgrade_around(self, late, values):
        self.space.kubectl("rollout", "pause", late)
        self.space.helm("upgrade", values=_merged(self.values, values))
        for each in self.space.names("deployments") - {late}:
            self.space.kubectl("rollout", "status", each, "--timeout=5m")
        until(self._none_is_leaving)
        self.space.kubectl("rollout", "resume", late)

    async def uninstall(self):
        await asyncio.to_thread(self.space.helm, "uninstall")
        await asyncio.to_thread(until, lambda: not self.space.names("pods"))

    async def run(self, component, *argv, **options):
        """Gives what a command in one of its pods printed."""
        argv = ["exec", "--stdin", f"deploy/longhaul-{component}", "--", *argv]
        return (await asyncio.to_thread(self.space.kubectl, *argv, **options)).stdout

    def trial_secret(self, key):
        found = self.space.kubectl("get", "secret/longhaul-trial", "--output=json").stdout
        return base64.b64decode(json.loads(found)["data"][key]).decode()

    def trial_url(self, server):
        """With the address of its Service, in place of the name."""
        url = self.trial_secret(f"{server}_url")
        [service] = self.space.get("services", f"--field-selector=metadata.name=longhaul-{server}")
        return url.replace(urlsplit(url).hostname, service["spec"]["clusterIP"])

    def restarts(self):
        """From the events, which outlast the pods that an upgrade replaces."""
        starts = self.space.get("events", "--field-selector=reason=Started")
        assert starts
        return sum(each["count"] - 1 for each in starts)

    def _none_is_leaving(self):
        return not any("deletionTimestamp" in each["metadata"] for each in self.space.get("pods"))
