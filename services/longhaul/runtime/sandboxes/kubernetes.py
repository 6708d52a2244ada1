"""Runs an agent's commands in a Kubernetes pod, one for each session.

The guest runs by `exec`, since whatever a pod's own command prints goes to the cluster's logs. That
command only holds a tether, a socket to the guest, and ends the pod when the guest lets go.
"""

import asyncio
import contextlib
import hashlib
import json
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import Field

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Enclosure, Sandbox
from longhaul.runtime.sandboxes.remote import client, folder_sync
from longhaul.runtime.sandboxes.remote.guest_loader import guest_command
from longhaul.runtime.sandboxes.remote.options import Options, Word, failure, parse
from longhaul.runtime.sandboxes.remote.sandbox import open_remote
from longhaul_contracts.commands import ResourceLimits

_CONTAINER = "agent"
_LABEL = "longhaul/session"
_USER = 1000
_RESIZE_SECONDS = 60
_POLL_SECONDS = 1
_CLEARED_AT_ONCE = 100
_UNITS: dict[str, Decimal | int] = {"m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "T": 10**12, "Ti": 2**40, "": 1}

_HOLD = """import socket
server = socket.socket(socket.AF_UNIX)
server.bind("\\0{name}")
server.listen()
server.settimeout({seconds})
server.accept()[0].recv(1)
"""
_TETHER = """import socket,time
tether = socket.socket(socket.AF_UNIX)
while tether.connect_ex("\\0{name}"): time.sleep(0.05)
"""


class KubernetesOptions(Options):
    image: Word
    context: Word | None = None
    namespace: Word | None = None
    # Merged into the pod's manifest.
    pod: dict[str, Any] = Field(default_factory=dict)


def manifest(
    options: KubernetesOptions,
    name: str,
    label: str,
    spaces: Sequence[Path],
    limits: ResourceLimits,
) -> Any:
    volumes = {f"longhaul-{number}": str(path) for number, path in enumerate(spaces)}
    hold = _HOLD.format(name=name, seconds=options.start_seconds)
    container = {
        "name": _CONTAINER,
        "image": options.image,
        "command": [options.python, "-I", "-S", "-c", hold],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": each, "mountPath": path} for each, path in volumes.items()],
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # The pod's first process then reaps orphans.
        "shareProcessNamespace": True,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": each, "emptyDir": {}} for each in volumes],
    }
    pod = _merged({"apiVersion": "v1", "kind": "Pod", "spec": spec}, options.pod)
    return _merged(pod, {"metadata": {"name": name, "labels": {_LABEL: label}}, **_sized(limits)})


def _merged(base: Any, given: Any) -> Any:
    """Objects merge, a null removes a field, and lists of named objects merge by name."""
    if isinstance(given, dict):
        base = base if isinstance(base, dict) else {}
        merged = base | {key: _merged(base.get(key), value) for key, value in given.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if all(isinstance(each, list) for each in (base, given)) and all(
        isinstance(each, dict) and "name" in each for each in base + given
    ):
        by_name = ({str(item["name"]): item for item in each} for each in (base, given))
        return list(_merged(*by_name).values())
    return given


def _quantities(limits: ResourceLimits) -> dict[str, str]:
    memory = {"memory": f"{limits.memory_mb}Mi"} if limits.memory_mb else {}
    return memory | ({"cpu": f"{math.ceil(round(limits.cpus * 1000, 6))}m"} if limits.cpus else {})


def _sized(limits: ResourceLimits) -> dict[str, Any]:
    """Requests follow the limits, as a resize may not change the pod's class of service."""
    resources = dict.fromkeys(("limits", "requests"), _quantities(limits))
    return {"spec": {"containers": [{"name": _CONTAINER, "resources": resources}]}}


def _amount(quantity: str) -> Decimal:
    """The cluster writes 1024Mi back as 1Gi."""
    number = quantity.rstrip("".join(_UNITS))
    return Decimal(number) * _UNITS[quantity[len(number) :]]


class _Pod:
    def __init__(self, options: KubernetesOptions, limits: ResourceLimits) -> None:
        self.name = f"longhaul-{os.urandom(8).hex()}"
        self.kubectl = ["kubectl"]
        self.kubectl += [f"--context={options.context}"] if options.context else []
        self.kubectl += [f"--namespace={options.namespace}"] if options.namespace else []
        self._limits = limits

    async def ready(self, seconds: float) -> None:
        argv = ["wait", "--for=condition=Ready", f"--timeout={seconds:g}s", f"pod/{self.name}"]
        try:
            await client.run([*self.kubectl, *argv], "start the pod", seconds=seconds + 10)
        except AgentError as error:
            raise failure(f"{error}\n{_obstacles(await self._status())}".strip()) from None

    async def resize(self, limits: ResourceLimits) -> None:
        wanted = _quantities(limits)
        if _quantities(self._limits).keys() - wanted.keys():
            raise failure("A running pod's limit cannot be lifted. Send the prompt again.")
        patch = ["--subresource=resize", f"--patch={json.dumps(_sized(limits))}"]
        await client.run([*self.kubectl, "patch", f"pod/{self.name}", *patch], "resize the pod")
        # The cluster has only taken note. The node may have no room.
        status: dict[str, Any] = {}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RESIZE_SECONDS):
                while "Infeasible" not in _obstacles(status := await self._status()):
                    if _has(status, wanted):
                        self._limits = limits
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        raise failure(f"The pod was not resized. Send the prompt again.\n{_obstacles(status)}")

    async def _status(self) -> dict[str, Any]:
        argv = [*self.kubectl, "get", f"pod/{self.name}", "--output=json"]
        with contextlib.suppress(AgentError, ValueError):
            return dict(json.loads(await client.run(argv, "read the pod")).get("status", {}))
        return {}


def _has(status: dict[str, Any], wanted: dict[str, str]) -> bool:
    containers = {each["name"]: each for each in status.get("containerStatuses", ())}
    actual = containers.get(_CONTAINER, {}).get("resources", {}).get("limits", {})
    return all(_amount(actual.get(key, "0")) == _amount(value) for key, value in wanted.items())


def _obstacles(status: dict[str, Any]) -> str:
    states = [e for each in status.get("containerStatuses", ()) for e in each["state"].values()]
    found = (each for each in (*status.get("conditions", ()), *states) if "reason" in each)
    return "\n".join(f"{each['reason']}: {each.get('message', '')}" for each in found)


async def _abandoned(kubectl: list[str], start_seconds: float) -> list[str]:
    """A dead worker's pods have ended, but their records stay. Their sessions may never run again.

    One that has failed is left for as long as a live worker may still ask it why it did not start.
    """
    ended = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
    columns = "NAME:.metadata.name,PHASE:.status.phase,MADE:.metadata.creationTimestamp"
    argv = [*kubectl, "get", "pod", f"--selector={_LABEL}", f"--field-selector={ended}"]
    argv += ["--no-headers", f"--output=custom-columns={columns}"]
    rows = map(str.split, (await client.run(argv, "list the pods")).splitlines())
    long_ago = datetime.now(UTC) - timedelta(seconds=2 * start_seconds)
    return [
        name
        for name, phase, made in rows
        if phase == "Succeeded" or (phase == "Failed" and datetime.fromisoformat(made) < long_ago)
    ][:_CLEARED_AT_ONCE]


async def _delete(kubectl: list[str], names: list[str]) -> None:
    if names:
        argv = ["delete", "pod", "--wait=false", "--ignore-not-found", *names]
        await client.attempt([*kubectl, *argv])


def options_of(given: Mapping[str, object]) -> KubernetesOptions:
    return parse(KubernetesOptions, "kubernetes", given)


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: Enclosure) -> AsyncIterator[Sandbox]:
    options = options_of(enclosure.options)
    pod = _Pod(options, enclosure.limits)
    label = hashlib.sha256(enclosure.session.subject("cmd").encode()).hexdigest()[:32]
    spaces = folder_sync.parents(list(await asyncio.to_thread(folder_sync.roots, enclosure)))
    wanted = json.dumps(manifest(options, pod.name, label, spaces, enclosure.limits))
    if enclosure.generation > 1:
        with contextlib.suppress(AgentError):
            await _delete(pod.kubectl, await _abandoned(pod.kubectl, options.start_seconds))
    try:
        await client.run([*pod.kubectl, "create", "--filename=-"], "create the pod", wanted)
        await pod.ready(options.start_seconds)
        argv = [*pod.kubectl, "exec", "--stdin", f"--container={_CONTAINER}", pod.name, "--"]
        argv += guest_command(options.python, _TETHER.format(name=pod.name))
        async with open_remote(argv, enclosure, options, pod.resize) as sandbox:
            yield sandbox
    finally:
        await _delete(pod.kubectl, [pod.name])
