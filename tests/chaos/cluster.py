"""The processes under test: NATS, Postgres, controls and workers, with a proxy on every link."""

import contextlib
import os
import sys
from collections import Counter
from pathlib import Path

import psutil

from longhaul.stack import StackError
from longhaul.stack.children import Child, all_of, run_once
from longhaul.stack.servers import run_servers
from tests.chaos.proxy import HOST, Proxy

SETTINGS = {"lease_seconds": 2, "idle_seconds": 0.7, "drain_seconds": 2, "kept_workspaces": 4}
STOP_SECONDS = 40

_LONGHAUL = (sys.executable, "-P", "-m", "longhaul")
_MUTANT = (sys.executable, "-P", str(Path(__file__).with_name("mutant.py")))


class Cluster:
    def __init__(self, servers, settings):
        self.servers = servers
        self.folder = servers.data
        self.effects = self.folder / "effects"
        self.effects.touch()
        self.processes = {"nats": servers.nats, "postgres": servers.postgres}
        # By `<who>>nats` or `<who>>postgres`.
        self.links = {}
        self.wiped_stores = []
        # Spawns, less the starts that were asked for.
        self.crashes = Counter()
        self._settings = {**SETTINGS, **settings}

    async def start(self, *names):
        self.crashes.subtract(name for name in names if name not in ("nats", "postgres"))
        await all_of(*(self.processes[name].start() for name in names))

    def wipe_nats(self):
        """NATS must be down. Its store is set aside, to show afterwards what had been published."""
        aside = self.folder / f"nats-wiped-{len(self.wiped_stores)}"
        self.wiped_stores.append((self.folder / "nats").rename(aside))

    @contextlib.contextmanager
    def frozen(self, name):
        """A worker's agents go on running, as they would if the worker hung."""
        processes = []
        try:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(self.processes[name].pid))
                processes[0].suspend()
                processes += processes[0].children() if name == "postgres" else []
            for process in processes[1:]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def agent_processes(self):
        work = str(self.folder / "work")
        return [
            " ".join(each.info["cmdline"] or ())
            for each in psutil.process_iter(["cwd", "cmdline"])
            if (each.info["cwd"] or "").startswith(work)
        ]

    async def verify(self):
        """What `longhaul verify` objects to, if anything."""
        env = self._env(nats_url=self.servers.nats_url, postgres_url=self.servers.postgres_url)
        try:
            await run_once(*_LONGHAUL, "verify", env=env, cwd=self.folder)
        except StackError as error:
            return str(error)
        return None

    def _env(self, **settings):
        env = {f"LONGHAUL_{name.upper()}": str(value) for name, value in settings.items()}
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder / "home"), **env}

    def _add(self, name, argv, **settings):
        ready = self.folder / f"{name}.ready"

        async def is_ready():
            return ready.exists()

        self.processes[name] = Child(
            name,
            argv,
            self._env(**self._settings, **settings, ready_file=ready),
            self.folder / "logs" / f"{name}.log",
            stop_seconds=STOP_SECONDS,
            is_ready=is_ready,
            tidy=lambda: ready.unlink(missing_ok=True),
            on_spawn=lambda: self.crashes.update([name]),
        )
        return self.processes[name]


@contextlib.asynccontextmanager
async def run_cluster(folder, controls, workers, mutation=None, **settings):
    """Only the servers have been started."""
    async with run_servers(folder) as servers, contextlib.AsyncExitStack() as stack:
        cluster = Cluster(servers, settings)

        async def link(name, url):
            cluster.links[name] = await stack.enter_async_context(Proxy(url))
            return cluster.links[name].url

        await link("clients>nats", servers.nats_url)
        program = (*_MUTANT, mutation) if mutation else _LONGHAUL
        for name in controls:
            control = cluster._add(
                name,
                [*program, "serve", "binder", "journal", "rpc", "payloads"],
                nats_url=await link(f"{name}>nats", servers.nats_url),
                postgres_url=await link(f"{name}>postgres", servers.postgres_url),
                payload_store=cluster.folder / "payloads",
                payloads_listen=f"{HOST}:0",
            )
            stack.push_async_callback(control.kill)
        for name in workers:
            worker = cluster._add(
                name,
                [*_LONGHAUL, "serve", "runtime"],
                nats_url=await link(f"{name}>nats", servers.worker_nats_url),
                worker_name=name,
                work_dir=cluster.folder / "work" / name,
            )
            stack.push_async_callback(worker.kill)
        yield cluster
