"""PgBouncer in transaction mode, with TLS on both sides: the machine's own, or else Debian's."""

import contextlib
import os
import shutil
from signal import SIGHUP

import psycopg

from longhaul.stack import downloads
from longhaul.stack.children import Child
from longhaul.stack.programs import _fetching, cache_dir
from tests.chaos.proxy import HOST, free_port

_PACKAGES = ("pgbouncer", "libc-ares2", "libevent-2.1-7")


async def _program(folder):
    """The program, where its user can reach it, and the variables that it needs."""
    if found := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return found, {}
    home = cache_dir() / "pgbouncer"
    if not home.exists():
        async with _fetching() as drafts:
            if not home.exists():
                (await downloads.unpack_debian(drafts / "apt", *_PACKAGES)).rename(home)
    home = shutil.copytree(home, folder / "pgbouncer", symlinks=True)
    libraries = ":".join(map(str, home.glob("usr/lib/*-linux-*")))
    return home / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": libraries}


class PgBouncer:
    def __init__(self, pair, program, env):
        self._pair = pair
        self._port = free_port()
        self._file = pair.folder / "pgbouncer.ini"
        self.url = pair.url_at(self._port)
        (pair.folder / "pgbouncer.users").write_text(f'"longhaul" "{pair.password}"\n')
        argv = [str(program), str(self._file)]
        log = pair.folder / "logs" / "pgbouncer.log"
        self.process = Child("pgbouncer", argv, env, log, user=pair.user, is_ready=self._is_ready)
        self.point_at(pair.ports[pair.primary])

    def point_at(self, port):
        ca, cert, key = self._pair.certificate
        self._file.write_text(f"""
[databases]
longhaul = host={HOST} port={port}
[pgbouncer]
listen_addr = {HOST}
listen_port = {self._port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {self._file.with_suffix(".users")}
admin_users = longhaul
pool_mode = transaction
; So that a client's transactions really are on different connections.
server_round_robin = 1
min_pool_size = 2
server_login_retry = 1
log_connections = 0
log_disconnections = 0
client_tls_sslmode = require
client_tls_cert_file = {cert}
client_tls_key_file = {key}
server_tls_sslmode = verify-ca
server_tls_ca_file = {ca}
""")
        self.process.signal(SIGHUP)

    async def _is_ready(self):
        with contextlib.suppress(psycopg.OperationalError):
            await (await psycopg.AsyncConnection.connect(self.url, dbname="pgbouncer")).close()
            return True
        return False


@contextlib.asynccontextmanager
async def run_pgbouncer(pair):
    pooler = PgBouncer(pair, *await _program(pair.folder))
    pair.on_promotion = pooler.point_at
    try:
        await pooler.process.start()
        yield pooler
    finally:
        await pooler.process.kill()
