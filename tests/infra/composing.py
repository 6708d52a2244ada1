"""Stands in for `docker compose`, from what `docker compose config` prints."""

import asyncio
import functools
import json
import os
import subprocess
from pathlib import Path

from longhaul.stack.programs import ensure_nats
from tests.infra.containers import ENTRYPOINT, ROOT, Container
from tests.programs import conda_program

# These have no program here.
ABSENT = ("collector", "grafana", "jaeger", "postgres", "prometheus")
# Named so that they are moved too. Nothing else reaches them.
_S3_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
]
_S3_PORTS.append("s3.port.grpc")


def config(*flags, **variables):
    """With no variable but these, and never the developer's own .env."""
    command = [conda_program("docker-compose"), "--env-file", os.devnull, *flags]
    done = subprocess.run(
        [*command, "config", "--format=json"], cwd=ROOT, env=variables, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)


def is_ours(service):
    """Whether its image is from infra/Dockerfile."""
    dockerfile = service.get("build", {}).get("dockerfile")
    return dockerfile == "infra/Dockerfile" or service.get("image") == "longhaul-migrate"


class Compose:
    def __init__(self, host, postgres_url, *flags, **variables):
        self.host, self._postgres_url = host, postgres_url
        # The published ports, where the processes will listen.
        variables["NATS_PORT"] = str(host.port("nats", 4222))
        variables["GATEWAY_PORT"] = str(host.port("gateway", 8060))
        self.gateway_url = f"http://127.0.0.1:{variables['GATEWAY_PORT']}"
        self._config = functools.partial(config, *flags, **variables)
        self.services = self._config("--profile=*")["services"]
        self._started = {}

    @functools.cached_property
    def _wanted(self):
        return list(self._config()["services"])

    def volume(self, name):
        (folder := self.host.folder / "volumes" / name).mkdir(parents=True, exist_ok=True)
        return folder

    async def container(self, name, command=None, replica=0):
        service = self.services[name]
        entrypoint = service["entrypoint"] or ENTRYPOINT
        command = command or service["command"]
        if name == "nats":
            entrypoint = [str((await ensure_nats()).path)]
        elif name == "s3":
            entrypoint = [str(conda_program("seaweedfs", *entrypoint))]
            command = [*command, *(f"-{flag}={port}" for port, flag in enumerate(_S3_PORTS, 9000))]
        env = {k: v for k, v in service.get("environment", {}).items() if v is not None}
        networks = service.get("networks", {}).keys()
        peers = {k: k for k, v in self.services.items() if networks & v.get("networks", {}).keys()}
        own = f"{name}-{replica}" if replica else name
        container = Container(own, [*entrypoint, *command], env, peers=peers)
        for mount in service.get("volumes", ()):
            if (source := mount.get("source")) and source != os.devnull:
                source = Path(source) if mount["type"] == "bind" else self.volume(source)
                mounts = container.copied if mount.get("read_only") else container.shared
                mounts[mount["target"]] = source
        return container

    async def run(self, name, *command, stdin=b""):
        await self._after_dependencies(name)
        return await self.host.run(await self.container(name, list(command)), stdin)

    async def nats_url(self):
        return (await self.run("secrets", "nats-url")).decode().strip()

    async def up(self, *names):
        await asyncio.gather(*(self._up_once(name) for name in names or self._wanted))

    def _up_once(self, name):
        if name not in self._started:
            self._started[name] = asyncio.ensure_future(self._up(name))
            self.host.stack.callback(self._started[name].cancel)
        return self._started[name]

    async def _after_dependencies(self, name):
        needs = self.services[name].get("depends_on", {})
        await asyncio.gather(*(self._up_once(each) for each in needs if each in self._wanted))

    async def _up(self, name):
        service = self.services[name]
        await self._after_dependencies(name)
        if name == "postgres":
            self._stand_in_for_postgres(await self.container(name, ["postgres"]))
        elif service["restart"] == "no":
            await self.run(name)
        elif name not in ABSENT:
            replicas = range(service.get("deploy", {}).get("replicas", 1))
            await asyncio.gather(*(self._start(name, each) for each in replicas))

    async def _start(self, name, replica):
        container = await self.container(name, replica=replica)
        _, *check = self.services[name]["healthcheck"]["test"]

        async def healthy():
            return (await self.host.execute(container, check))[0] == 0

        await self.host.start(container)
        await self.host.until(container.name, healthy)

    def _stand_in_for_postgres(self, container):
        """The tests' database answers to the one URL that the container would accept."""
        self.host.mount(container)
        env = self.host.command(container)[1]["env"]
        user, password = env["POSTGRES_USER"], Path(env["POSTGRES_PASSWORD_FILE"]).read_text()
        self.host.swaps[f"postgresql://{user}:{password}@postgres:5432/{user}"] = self._postgres_url
