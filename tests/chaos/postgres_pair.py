"""A Postgres primary and its synchronous standby, which take only TLS, and a failover by hand."""

import asyncio
import contextlib
import os
import secrets
import shutil
from signal import SIGQUIT

import psycopg

from longhaul.stack import postgres
from longhaul.stack.children import Child, run_once
from longhaul.stack.programs import ensure_postgres
from tests.chaos.evidence import query
from tests.chaos.proxy import HOST, free_port

NAMES = ("postgres-1", "postgres-2")
_ENV = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
_POLL_SECONDS = 0.05
_WAIT_SECONDS = 60


class PostgresPair:
    def __init__(self, folder, program, certificate):
        self.folder, self.certificate = folder, certificate
        self.password = secrets.token_hex()
        self.user = postgres._user_for(folder / NAMES[0])
        self.primary, self.standby = NAMES
        self.ports = {name: free_port() for name in NAMES}
        self.url = self.url_at(*self.ports.values())
        self.on_promotion = lambda port: None
        self._program = program
        self.nodes = {name: self._node(name) for name in NAMES}

    def url_at(self, *ports):
        hosts = ",".join(f"{HOST}:{port}" for port in ports)
        tls = f"sslmode=verify-full&sslrootcert={self.certificate.ca}"
        return f"postgresql://longhaul:{self.password}@{hosts}/longhaul?{tls}"

    async def ask(self, name, sql):
        """Waits for a server that is recovering from a crash."""
        url = self.url_at(self.ports[name])
        async with asyncio.timeout(_WAIT_SECONDS):
            while True:
                with contextlib.suppress(psycopg.OperationalError):
                    return await query(url, sql)
                await asyncio.sleep(_POLL_SECONDS)

    async def create(self):
        data = self.folder / self.primary
        await postgres._create(self._program, data, self.password, self.user, _ENV)
        rules = (f"hostssl {each} all {HOST}/32 scram-sha-256\n" for each in ("all", "replication"))
        (data / "pg_hba.conf").write_text("".join(rules))
        if self.user:
            os.chown(self.certificate.key, *self.user)
        await self.nodes[self.primary].start()
        await self.rebuild_standby()

    async def promote(self):
        """Kills the primary first. Until `rebuild_standby`, no commit can be confirmed."""
        await self.nodes[self.primary].kill()
        await self.nodes[self.standby].start()
        await self._run("pg_ctl", "promote")
        self.primary, self.standby = self.standby, self.primary
        self.on_promotion(self.ports[self.primary])

    async def rebuild_standby(self):
        data = self.folder / self.standby
        await self.nodes[self.standby].kill()
        await asyncio.to_thread(shutil.rmtree, data, ignore_errors=True)
        data.mkdir(0o700)
        if self.user:
            os.chown(data, *self.user)
        source = self.url_at(self.ports[self.primary])
        await self._run("pg_basebackup", "-d", source, "-c", "fast", "--no-sync", "--no-manifest")
        (data / "standby.signal").touch()
        await self.nodes[self.standby].start()
        in_step = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
        while not await self.ask(self.primary, in_step):
            await asyncio.sleep(_POLL_SECONDS)

    async def cancel_waits(self):
        """Makes the commits that wait for the standby visible without it, and counts them."""
        waiting = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return len(await self.ask(self.primary, waiting))

    async def timeline(self):
        """One more than the promotions that the data has been through."""
        [(name,)] = await self.ask(self.primary, "SELECT pg_walfile_name(pg_current_wal_lsn())")
        return int(name[:8], 16)

    async def _run(self, tool, *arguments):
        """On the standby's folder."""
        program, data = self._program.path.with_name(tool), self.folder / self.standby
        await run_once(program, "-D", data, *arguments, env=_ENV, cwd=data, user=self.user)

    def _node(self, name):
        data, (other,) = self.folder / name, set(NAMES) - {name}
        title = f"longhaul-{secrets.token_hex(4)}"
        settings = {
            "cluster_name": title,
            "listen_addresses": HOST,
            "port": self.ports[name],
            "unix_socket_directories": "",
            "ssl": "on",
            "ssl_cert_file": self.certificate.cert,
            "ssl_key_file": self.certificate.key,
            "synchronous_standby_names": "standby",
            "primary_conninfo": f"{self.url_at(self.ports[other])}&application_name=standby",
            "wal_keep_size": "64MB",
            "wal_retrieve_retry_interval": "100ms",
        }

        async def is_ready():
            lines = postgres._pid_file(data)
            return lines[:1] == [str(child.pid)] and lines[-1].strip() == "ready"

        child = Child(
            name,
            [
                str(self._program.path),
                "-D",
                str(data),
                *(f"--{k}={v}" for k, v in settings.items()),
            ],
            _ENV,
            self.folder / "logs" / f"{name}.log",
            death_signal=SIGQUIT,
            user=self.user,
            is_ready=is_ready,
            tidy=lambda: postgres._clear_unclean_stop(data, title),
        )
        return child


@contextlib.asynccontextmanager
async def run_postgres(folder, certificate):
    """Under root, Postgres's user must be able to reach `folder`."""
    folder.chmod(0o711)
    pair = PostgresPair(folder, await ensure_postgres(), certificate)
    async with contextlib.AsyncExitStack() as stack:
        for node in pair.nodes.values():
            stack.push_async_callback(node.kill)
        await pair.create()
        yield pair
